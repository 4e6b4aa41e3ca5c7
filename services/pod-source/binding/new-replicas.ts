import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import type { PersistentVolume } from '../../../gen/berth/v1/volume_pb.ts';
import { fitNewReplicas } from '../../../libs/decisions/placement/disks/new-replicas.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { isSimulated } from '../../../libs/model/resources/simulated.ts';
import { copyOn } from '../../../libs/model/volumes/copies.ts';
import { TRANSACTION_MAX_WRITES } from '../../../libs/transport/store/operations.ts';
import { type Batch, type DiskChangeCheck, hold, keptOn } from './disk-batch.ts';

/** The node of some volumes' primary copies, and those of their new replicas. */
export interface Destinations {
  readonly node: string;
  readonly replicaNodes?: readonly string[];
}

export function refusalOfReplicaNodes(
  { node: primary, replicaNodes = [] }: Destinations,
  nodes: ReadonlyMap<string, Node>,
): string | undefined {
  for (const [position, name] of replicaNodes.entries()) {
    const node = nodes.get(name);
    if (node === undefined) return `there is no node ${name}`;
    if (name === primary || replicaNodes.indexOf(name) < position) return `${name} would have two copies`;
    if (node.spec?.unschedulable) return `${name} is cordoned`;
    if (isSimulated(metaOf(node).labels) === isSimulated(nodes.get(primary)?.metadata?.labels)) continue;
    return `only one of ${primary} and ${name} is simulated`;
  }
  return undefined;
}

/** Gives a replica on the node to each volume that has none there. `isMove` says that their pods are to go there. */
export function addReplicas(
  { volumes: names, node, isMove }: { volumes: readonly string[]; node: string; isMove?: boolean },
  batch: Batch,
): DiskChangeCheck {
  const { ledger, capacity, nodes } = batch;
  const { storageIndex } = ledger;
  const volumes: PersistentVolume[] = [];
  for (const name of new Set(names)) {
    const volume = storageIndex.volumes.get(name);
    if (!volume?.spec?.allocation || volume.status?.phase === 'Wiping') return `there is no volume ${name}`;
    volumes.push(volume);
  }
  const lacking = volumes.filter(({ spec }) => !copyOn(spec, node, 'Replica'));
  if (lacking.length > TRANSACTION_MAX_WRITES) return `a group can have at most ${TRANSACTION_MAX_WRITES} volumes`;
  const refusalOn = ({ spec }: PersistentVolume): string | undefined =>
    refusalOfReplicaNodes({ node: spec?.allocation?.node ?? '', replicaNodes: [node] }, nodes);
  const fit = lacking.map(refusalOn).find(Boolean) ?? fitNewReplicas(lacking, node, ledger);
  if (typeof fit === 'string') return fit;
  hold(batch, fit.charges);
  const keeping = isMove ? volumes : lacking.filter(({ spec }) => spec?.replication?.failover === 'Automatic');
  // A replica's node keeps capacity from the moment that a move names it, before anyone has checked that it can.
  const kept = capacity.keep(
    keeping.map((volume) => keptOn(node, volume)),
    { recheck: isMove },
  );
  return 'refusal' in kept ? kept.refusal : fit.volumes.map(putObject);
}
