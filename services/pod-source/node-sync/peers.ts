import type { NodeLocalStorage, PersistentVolume, TransferEndpoint } from '../../../gen/berth/v1/volume_pb.ts';
import type { StorageIndex } from '../../../libs/decisions/placement/disks/storage-index.ts';
import { replicaNodesOf } from '../../../libs/model/volumes/copies.ts';

/** The nodes that exchange the volume's changes, or none if it has no replica. */
function membersOf(volume: PersistentVolume): string[] {
  const replicas = replicaNodesOf(volume.spec);
  return replicas.length === 0 ? replicas : [volume.spec?.allocation?.node ?? '', ...replicas];
}

/** The other nodes that hold the primary copy or a replica of a replicated volume that is on this one. */
export function peersOf(node: string, storageIndex: StorageIndex): Set<string> {
  const peers = new Set<string>();
  for (const volume of storageIndex.volumesOn(node)) for (const member of membersOf(volume)) peers.add(member);
  peers.delete(node);
  return peers;
}

export function endpointsOf(
  peers: Iterable<string>,
  inventories: ReadonlyMap<string, NodeLocalStorage>,
): Record<string, TransferEndpoint> {
  const endpoints = [...peers].flatMap((peer) => {
    const endpoint = inventories.get(peer)?.status?.transfer;
    return endpoint ? [[peer, endpoint] as const] : [];
  });
  return Object.fromEntries(endpoints);
}
