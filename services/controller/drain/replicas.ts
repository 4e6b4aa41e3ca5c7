// The part of a drain that concerns replicas. It only marks the node, and the replica controller replaces them.

import { create } from '@bufbuild/protobuf';
import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import { type PlannedMove, PlannedMoveSchema } from '../../../gen/berth/v1/volume_move_pb.ts';
import type { PersistentVolume } from '../../../gen/berth/v1/volume_pb.ts';
import { type RemainingPod, RemainingPodSchema } from '../../../gen/berth/v1/workload_service_pb.ts';
import { getOrAdd } from '../../../libs/basics/collections/maps.ts';
import { holderOf } from '../../../libs/decisions/placement/disks/storage-index.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { copyOn, replicaNodesOf } from '../../../libs/model/volumes/copies.ts';
import { DRAINS_REPLICAS_ANNOTATION } from '../../../libs/model/volumes/moves.ts';
import { wantedCopies } from '../../../libs/model/volumes/replication.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import { startBatchWriter } from '../reconcile/batch-writer.ts';
import { chooseReplicaNode } from '../volumes/moves/destination-client.ts';
import { podsUsing } from '../volumes/moves/move-group.ts';
import { groupKeyOf } from '../volumes/replicas/replication-spec.ts';
import { obstacleToWiping } from '../volumes/replicas/spent-copies.ts';
import type { StorageContext } from '../volumes/storage-context.ts';

const isMarked = (node: Node): boolean => DRAINS_REPLICAS_ANNOTATION in metaOf(node).annotations;

function withMark(node: Node, isSet: boolean): Transaction {
  if (isMarked(node) === isSet) return [];
  const { [DRAINS_REPLICAS_ANNOTATION]: _mark, ...others } = metaOf(node).annotations;
  const annotations = isSet ? { ...others, [DRAINS_REPLICAS_ANNOTATION]: 'true' } : others;
  return [putObject({ ...node, metadata: { ...metaOf(node), annotations } })];
}

/** Takes the mark off nodes that are uncordoned, so that a later cordon moves no replica. */
export function startUnmarking(term: Term, { informer, commit }: StorageContext): void {
  const nodes = informer(kinds.Node);
  const isStale = (node: Node | undefined): node is Node =>
    node !== undefined && !node.spec?.unschedulable && isMarked(node);
  const decide = (names: string[]): Transaction[] =>
    names
      .map((name) => nodes.items.get(name))
      .filter(isStale)
      .map((node) => withMark(node, false));
  const markDirty = startBatchWriter(term, commit, { name: 'ended drains', decide });
  for (const [name, node] of nodes.items) if (isStale(node)) markDirty(name);
  nodes.onChange((name, node) => isStale(node) && markDirty(name), term.signal);
}

/** Marks the node if it has any part in a replicated volume. After a conflict, the drain's next call does. */
export async function markForDrain(name: string, { view, commit }: StorageContext): Promise<void> {
  const node = view.node(name);
  const isNeeded = [...view.storageIndex.volumesOn(name)].some(({ spec }) => spec?.replication);
  if (isNeeded && node?.spec?.unschedulable) await commit([withMark(node, true)]);
}

function progressOf(volume: PersistentVolume, node: string, context: StorageContext): string {
  const { spec, status } = volume;
  if (copyOn(spec, node, 'Discarded')) {
    const obstacle = obstacleToWiping(context, volume, node);
    return obstacle ? `waiting: ${obstacle}` : 'wiping its replica';
  }
  const unfinished = status?.replicas.find((each) => each.node !== node && each.state !== 'Current');
  if (unfinished) {
    const { state, message } = unfinished;
    return `its replica stays until the one on ${unfinished.node} is whole, which is ${state}${message && `: ${message}`}`;
  }
  if (status?.data?.state !== 'Ready')
    return `waiting: its replica stays until the primary copy on ${spec?.allocation?.node} is Ready`;
  return status.replicationMessage ? `waiting: ${status.replicationMessage}` : 'replacing its replica';
}

/** A row for each volume that still has a replica on the node, but for those in `moving`, which have rows already. */
export function remainingReplicas(node: string, moving: ReadonlySet<string>, context: StorageContext): RemainingPod[] {
  return [...context.view.storageIndex.volumesOn(node)]
    .filter((volume) => !moving.has(metaOf(volume).name) && copyOn(volume.spec, node, 'Replica', 'Discarded'))
    .map((volume) => ({
      volumes: [holderOf(volume) ?? metaOf(volume).name],
      message: progressOf(volume, node, context),
    }))
    .sort((a, b) => (String(a.volumes) < String(b.volumes) ? -1 : 1))
    .map((row) => create(RemainingPodSchema, row));
}

/** True if the volume would be a copy short without the node. `destination` is where its primary copy goes, if it does. */
function needsReplica({ spec }: PersistentVolume, node: string, destination: string | undefined): boolean {
  const holders = new Set([destination ?? spec?.allocation?.node, ...replicaNodesOf(spec)]);
  holders.delete(node);
  return holders.size < wantedCopies(spec);
}

/** Where the replicas would go that the node holds, or that its primary copies would leave there after `moves`. */
export async function plannedReplicas(
  node: string,
  moves: readonly PlannedMove[],
  context: StorageContext,
): Promise<PlannedMove[]> {
  const destinations = new Map(moves.map(({ volume, destination }) => [volume, destination]));
  const groups = new Map<string, PersistentVolume[]>();
  for (const volume of context.view.storageIndex.volumesOn(node)) {
    const destination = destinations.get(metaOf(volume).name);
    const leaves = destination || copyOn(volume.spec, node, 'Replica');
    if (leaves && needsReplica(volume, node, destination)) getOrAdd(groups, groupKeyOf(volume), () => []).push(volume);
  }
  const planned: PlannedMove[] = [];
  for (const volumes of groups.values()) {
    const [{ metadata, spec }] = volumes as [PersistentVolume];
    const primary = destinations.get(metadata?.name ?? '') || (spec?.allocation?.node ?? '');
    const choice = await chooseReplicaNode(
      context,
      { node: primary, volumes, pods: podsUsing(volumes, context.view) },
      [node],
    );
    for (const volume of volumes) {
      planned.push(
        create(PlannedMoveSchema, { volume: metaOf(volume).name, claim: holderOf(volume), replica: true, ...choice }),
      );
    }
  }
  return planned;
}
