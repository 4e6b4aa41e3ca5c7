import { randomUUID } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import { type PersistentVolume, type VolumeCopy, VolumeCopySchema } from '../../../gen/berth/v1/volume_pb.ts';
import { shapeOfCopy } from '../../../libs/decisions/placement/disks/copies.ts';
import { describeMisfit, explainNoReplication } from '../../../libs/decisions/placement/disks/explain-misfit.ts';
import { type DiskAllocation, toDiskAllocation } from '../../../libs/decisions/placement/disks/inventory.ts';
import { earlierCopyOn, needOfReplica } from '../../../libs/decisions/placement/disks/replicas.ts';
import { requestFor } from '../../../libs/decisions/placement/disks/request.ts';
import { reservationsFor } from '../../../libs/decisions/placement/disks/reservations.ts';
import { fitDisks } from '../../../libs/decisions/placement/disks/search.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { isSimulated } from '../../../libs/model/resources/simulated.ts';
import { copiesOf, copyOn, movingCopyOf, withCopies } from '../../../libs/model/volumes/copies.ts';
import { TRANSACTION_MAX_WRITES } from '../../../libs/transport/store/operations.ts';
import { type Batch, type DiskChangeCheck, hold, keptOn, reserveCopy } from './disk-batch.ts';

/** The node of some volumes' primary copies, and those of their new replicas. */
export interface Destinations {
  readonly node: string;
  readonly replicaNodes?: readonly string[];
}

export function cloneBeside({ node, type, pool, bytes }: DiskAllocation, generation: number): VolumeCopy {
  const allocation = { node, type, pool, bytes: BigInt(bytes) };
  return create(VolumeCopySchema, { allocation, role: 'Clone', generation });
}

/** A new replica, and the clone that it applies changes to. */
export function replicaEntries(allocation: DiskAllocation, generation: number): VolumeCopy[] {
  const replica = { ...cloneBeside(allocation, generation), role: 'Replica', id: randomUUID() };
  return [replica, cloneBeside(allocation, generation)];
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

function refusalOfReplica(volume: PersistentVolume, node: string, { ledger, nodes }: Batch): string | undefined {
  const { spec, status } = volume;
  const { name } = metaOf(volume);
  const primary = spec?.allocation?.node ?? '';
  if (spec?.origin?.readOnly) return `${name} is a mounted snapshot`;
  if (movingCopyOf(spec)) return `${name} is being moved`;
  if (!status?.data?.pooled) return `${name} is not an image in a pool`;
  const source = ledger.spaceOn(primary);
  if (!source.agent?.replicates) return `${primary} ${explainNoReplication(source).detail}`;
  const earlier = earlierCopyOn(node, volume, ledger.storageIndex);
  if (earlier) return `${node} ${earlier.detail}`;
  return refusalOfReplicaNodes({ node: primary, replicaNodes: [node] }, nodes);
}

/** The Clone entry that the primary copy lacks, if it does. */
function cloneOfPrimary(volume: PersistentVolume, batch: Batch): VolumeCopy[] | string {
  const { allocation, dataGeneration = 0 } = volume.spec ?? {};
  if (!allocation || copyOn(volume.spec, allocation.node, 'Clone')) return [];
  const primary = toDiskAllocation(allocation);
  const shape = { ...shapeOfCopy(volume, batch.ledger.storageIndex), pool: primary.pool, bytes: primary.bytes };
  const reserved = reserveCopy(batch, primary.node, shape);
  return typeof reserved === 'string'
    ? `for the primary copy's clone, ${reserved}`
    : [cloneBeside(primary, dataGeneration)];
}

/** Gives a replica on the node to each volume that has none there. `isMove` says that their pods are to go there. */
export function addReplicas(
  { volumes: names, node, isMove }: { volumes: readonly string[]; node: string; isMove?: boolean },
  batch: Batch,
): DiskChangeCheck {
  const { ledger, capacity } = batch;
  const { storageIndex } = ledger;
  const volumes: PersistentVolume[] = [];
  for (const name of new Set(names)) {
    const volume = storageIndex.volumes.get(name);
    if (!volume?.spec?.allocation || volume.status?.phase === 'Wiping') return `there is no volume ${name}`;
    volumes.push(volume);
  }
  const lacking = volumes.filter(({ spec }) => !copyOn(spec, node, 'Replica'));
  if (lacking.length > TRANSACTION_MAX_WRITES) return `a group can have at most ${TRANSACTION_MAX_WRITES} volumes`;
  const refusal = lacking.map((volume) => refusalOfReplica(volume, node, batch)).find(Boolean);
  if (refusal) return refusal;

  const request = requestFor(...lacking.map((volume) => needOfReplica(volume, storageIndex)));
  const fit = fitDisks(request, ledger.spaceOn(node), 'spread');
  if (!fit.fits) return describeMisfit(request, ledger.spaceOn(node), fit);
  hold(batch, reservationsFor(node, fit.choices));
  const changed: PersistentVolume[] = [];
  for (const { need, pool } of fit.choices) {
    const volume = storageIndex.volumes.get(need.name) as PersistentVolume;
    const clone = cloneOfPrimary(volume, batch);
    if (typeof clone === 'string') return clone;
    const allocation = { node, type: pool.type, pool: pool.name, bytes: need.bytes };
    const replica = replicaEntries(allocation, volume.spec?.dataGeneration ?? 0);
    changed.push(withCopies(volume, [...copiesOf(volume.spec), ...clone, ...replica]));
  }
  const keeping = isMove ? volumes : lacking.filter(({ spec }) => spec?.replication?.failover === 'Automatic');
  const kept = capacity.keep(keeping.map((volume) => keptOn(node, volume)));
  return 'refusal' in kept ? kept.refusal : changed.map(putObject);
}
