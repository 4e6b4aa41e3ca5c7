import { create } from '@bufbuild/protobuf';
import type { VolumeUse } from '../../../gen/berth/internal/v1/disk_steps_pb.ts';
import { type PlannedMove, PlannedMoveSchema, type VolumeMove } from '../../../gen/berth/v1/volume_move_pb.ts';
import type { DrainRequest, RemainingPod } from '../../../gen/berth/v1/workload_service_pb.ts';
import { holderOf } from '../../../libs/decisions/placement/disks/storage-index.ts';
import { isTerminating } from '../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { controllerOf, keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { DISK_STEPS } from '../../../libs/model/volumes/disk-steps.ts';
import { type DestinationChoice, forecastDrain } from '../volumes/moves/destination-client.ts';
import { blockerOf, type MoveGroup } from '../volumes/moves/move-group.ts';
import type { MoveContext } from '../volumes/moves/move-state.ts';

/** A group that has to leave the node, with its move if it has one already. */
export interface LeavingGroup {
  readonly group: MoveGroup;
  readonly move: VolumeMove | undefined;
  readonly row: RemainingPod;
}

/** Each volume's usage, by uid. Empty if the node does not answer, which the preview then names as a blocker. */
async function measure(node: string, context: MoveContext): Promise<Record<string, VolumeUse>> {
  return context.runStep(node, DISK_STEPS.measure, {}).then(
    ({ volumes }) => volumes,
    () => ({}),
  );
}

/** By the volume's uid, the pause that its latest move from this node measured. */
function measuredPauses(node: string, context: MoveContext): Map<string, number> {
  const measured = [...context.informer(kinds.VolumeMove).items.values()]
    .filter(({ status }) => status?.source === node && status.estimatedPauseMilliseconds > 0)
    .sort((a, b) => metaOf(a).creationTimestamp.localeCompare(metaOf(b).creationTimestamp));
  return new Map(
    measured.flatMap(
      ({ status }) => status?.volumes.map(({ uid }) => [uid, status.estimatedPauseMilliseconds] as const) ?? [],
    ),
  );
}

function plannedMoves(
  { volumes }: MoveGroup,
  choice: DestinationChoice | undefined,
  uses: Record<string, VolumeUse>,
  pauses: ReadonlyMap<string, number>,
): PlannedMove[] {
  return volumes.map((volume) => {
    const use = uses[metaOf(volume).uid];
    const destination = choice && 'destination' in choice ? choice.destination : undefined;
    return create(PlannedMoveSchema, {
      volume: metaOf(volume).name,
      claim: holderOf(volume),
      block: volume.spec?.volumeMode === 'Block',
      estimatedPauseMilliseconds: pauses.get(metaOf(volume).uid),
      ...choice,
      usesReplica: volume.status?.replicas.some(({ node, time }) => node === destination && time !== ''),
      usedBytes: use?.usedBytes,
      activeBytes: use?.activeBytes,
    });
  });
}

function knownChoice({ group, move }: LeavingGroup, force: boolean): DestinationChoice | undefined {
  const isGoing = move?.status?.destination && move.status.phase !== 'Undoing';
  return isGoing ? { destination: move.status?.destination ?? '' } : blockerOf(group, force);
}

/** Says where each of a drain's pods and volumes would go, or why none of the other nodes can take it. */
export async function previewDrain(
  { node, force }: DrainRequest,
  pods: readonly RemainingPod[],
  { leaving, staying }: { leaving: readonly LeavingGroup[]; staying: ReadonlySet<string> },
  context: MoveContext,
): Promise<{ remaining: RemainingPod[]; moves: PlannedMove[] }> {
  const replaced = pods.map(keyOf).filter((key) => {
    const pod = context.pods.pods.get(key);
    return pod && controllerOf(pod.metadata) && !isTerminating(pod) && !staying.has(key);
  });
  const open = leaving.filter((each) => knownChoice(each, force) === undefined).map(({ group }) => group);
  const [uses, forecast] = await Promise.all([
    leaving.length > 0 ? measure(node, context) : {},
    forecastDrain(context, node, open, replaced),
  ]);
  const choiceOf = (each: LeavingGroup): DestinationChoice | undefined =>
    forecast.groups.get(each.group) ?? knownChoice(each, force);
  const pauses = measuredPauses(node, context);
  return {
    remaining: [
      ...pods.map((row) => ({
        ...row,
        ...(staying.has(keyOf(row)) ? { destination: node } : forecast.pods.get(keyOf(row))),
      })),
      ...leaving.map((each) => ({ ...each.row, ...choiceOf(each) })),
    ],
    moves: leaving.flatMap((each) => plannedMoves(each.group, choiceOf(each), uses, pauses)),
  };
}
