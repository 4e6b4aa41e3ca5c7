import type { MessageInitShape } from '@bufbuild/protobuf';
import { create, equals } from '@bufbuild/protobuf';
import { type VolumeMove, VolumeMoveSchema } from '../../../gen/berth/v1/volume_move_pb.ts';
import type { PersistentVolume } from '../../../gen/berth/v1/volume_pb.ts';
import {
  type DrainRequest,
  type DrainResponseSchema,
  RemainingPodSchema,
} from '../../../gen/berth/v1/workload_service_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { holderOf } from '../../../libs/decisions/placement/disks/storage-index.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf, newMetadata, withNextGeneration } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { parseQuantity } from '../../../libs/model/resources/quantity.ts';
import { movingCopyOf } from '../../../libs/model/volumes/copies.ts';
import { describeMove } from '../../../libs/model/volumes/move-progress.ts';
import { DRAIN_ANNOTATION, isMoveOver } from '../../../libs/model/volumes/moves.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import { blockerOf, groupOf, isDaemon, type MoveGroup, outlivesPods } from '../volumes/moves/move-group.ts';
import { type MoveContext, movesUnderWay } from '../volumes/moves/move-state.ts';
import { startPodEviction } from './evict-pods.ts';
import { type LeavingGroup, previewDrain } from './preview.ts';
import { markForDrain, plannedReplicas, remainingReplicas, startUnmarking } from './replicas.ts';

/** On a move that was being undone when a new drain began. That drain starts the move again once it has ended. */
const RETRY_ANNOTATION = 'berth/drain-retry';
const ATTEMPTS_MAX = 10;

/** Advances a drain: evicts pods, and starts a move for each group of volumes. It is called until nothing remains. */
export type DrainNode = (request: DrainRequest) => Promise<MessageInitShape<typeof DrainResponseSchema>>;

const namesOf = (volumes: readonly PersistentVolume[]): string[] => volumes.map((each) => metaOf(each).name);

/** True if the node has the volume's primary copy, or one that a move is filling or has left. */
const hasMoreThanReplica = ({ spec }: PersistentVolume, node: string): boolean =>
  spec?.allocation?.node === node || movingCopyOf(spec)?.allocation?.node === node;

/** The groups whose data has to leave the node. A mounted snapshot has no data of its own, and a DaemonSet's stays. */
function groupsOn(node: string, context: MoveContext): MoveGroup[] {
  const { view } = context;
  const moves = movesUnderWay(context).filter(({ status }) => status?.source === node || status?.destination === node);
  const moving = new Set(moves.flatMap(({ status }) => status?.volumes.map(({ uid }) => uid) ?? []));
  const groups: MoveGroup[] = [];
  const seen = new Set<PersistentVolume>();
  for (const volume of view.storageIndex.volumesOn(node)) {
    if (!hasMoreThanReplica(volume, node) && !moving.has(metaOf(volume).uid)) continue;
    if (seen.has(volume) || volume.spec?.origin?.readOnly || !outlivesPods(volume, view.storageIndex)) continue;
    const group = groupOf(volume, view);
    for (const each of group.volumes) seen.add(each);
    if (!group.pods.some(isDaemon)) groups.push(group);
  }
  return groups.sort((a, b) => (namesOf(a.volumes).join() < namesOf(b.volumes).join() ? -1 : 1));
}

function moveFor(
  { volumes: [first] }: MoveGroup,
  { node, force, bandwidth, maxPauseSeconds }: DrainRequest,
): VolumeMove {
  const volumeName = first?.metadata?.name;
  const name = `drain-${volumeName}-${first?.spec?.dataGeneration}`;
  const metadata = newMetadata({ name, annotations: { [DRAIN_ANNOTATION]: node } });
  return create(VolumeMoveSchema, { metadata, spec: { volumeName, force, bandwidth, maxPauseSeconds } });
}

/** Gives an earlier drain's unfinished move the settings of the new one. */
function takeOver(move: VolumeMove, { spec: wanted }: VolumeMove): Transaction {
  const metadata = metaOf(move);
  const { volumeName = '', cancel = false } = move.spec ?? {};
  const isEnding = cancel || move.status?.phase === 'Undoing';
  const annotations = { ...metadata.annotations, ...(isEnding && { [RETRY_ANNOTATION]: 'true' }) };
  const next = { ...move, metadata: { ...metadata, annotations }, spec: wanted && { ...wanted, volumeName, cancel } };
  return equals(VolumeMoveSchema, next, move) ? [] : [putObject(withNextGeneration(next))];
}

function checkLimits({ bandwidth: text, maxPauseSeconds }: DrainRequest): void {
  if (maxPauseSeconds < 0) throw new BerthError('InvalidArgument', 'the longest pause must be above 0');
  if (text !== '' && parseQuantity(text) <= 0) throw new BerthError('InvalidArgument', 'the bandwidth must be above 0');
}

export function startDrain(term: Term, context: MoveContext): DrainNode {
  const { view } = context;
  const evictPods = startPodEviction(term, context, context.disruptions);
  const moves = context.informer(kinds.VolumeMove);
  startUnmarking(term, context);

  /** For each volume, the move that is taking it, or else a move that is waiting to. */
  function movesByVolume(): Map<string, VolumeMove> {
    const waiting = [...moves.items.values()].filter((move) => !isMoveOver(move));
    return new Map([
      ...waiting.map((move) => [move.spec?.volumeName ?? '', move] as const),
      ...waiting.flatMap((move) => (move.status?.volumes ?? []).map(({ name }) => [name, move] as const)),
    ]);
  }

  function planGroup(group: MoveGroup, request: DrainRequest, move: VolumeMove | undefined) {
    const wanted = moveFor(group, request);
    if (move) {
      const isTakenOver = request.cordon && metaOf(move).annotations[DRAIN_ANNOTATION] === request.node;
      return { message: describeMove(move), write: isTakenOver ? takeOver(move, wanted) : [] };
    }
    const { blocker, needsForce } = blockerOf(group, request.force) ?? {};
    if (needsForce) return { message: blocker, needsForce };
    const earlier = moves.items.get(metaOf(wanted).name);
    // A cancelled or failed move stays so until the operator starts the drain again.
    const isRestarted = request.cordon || request.dryRun || earlier?.metadata?.annotations[RETRY_ANNOTATION];
    if (earlier && !isRestarted) return { message: describeMove(earlier), givenUp: true };
    const metadata = { ...metaOf(wanted), resourceVersion: earlier?.metadata?.resourceVersion ?? '' };
    const write: Transaction = [putObject({ ...wanted, metadata })];
    return { message: 'moving', write };
  }

  /** Starts a move for each group that has none. A write that conflicts with a move's progress is retried. */
  async function startMoves(request: DrainRequest): Promise<LeavingGroup[]> {
    for (let attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
      const byVolume = movesByVolume();
      const plans = groupsOn(request.node, context).map((group) => {
        const move = namesOf(group.volumes)
          .map((name) => byVolume.get(name))
          .find(Boolean);
        const { write = [], ...plan } = planGroup(group, request, move);
        const volumes = group.volumes.map((volume) => holderOf(volume) ?? metaOf(volume).name);
        const { namespace, name } = group.pods[0]?.metadata ?? {};
        return { group, move, write, row: create(RemainingPodSchema, { ...plan, volumes, namespace, name }) };
      });
      if (request.dryRun || (await context.commit(plans.map(({ write }) => write)))) return plans;
    }
    throw new BerthError('Aborted', 'the moves keep changing; try again');
  }

  function leftBehind(node: string, moving: ReadonlySet<string>): string[] {
    const { storageIndex } = view;
    const volumes = [...storageIndex.volumesOn(node)].filter(
      (each) => !moving.has(metaOf(each).name) && hasMoreThanReplica(each, node) && outlivesPods(each, storageIndex),
    );
    return [
      ...namesOf(volumes).map((name) => `volume ${name} stays on ${node}`),
      ...[...storageIndex.snapshotsOn(node)].map(
        (each) => `snapshot ${keyOf(metaOf(each))} stays on ${node}; export it to keep it`,
      ),
    ];
  }

  return async (request) => {
    const { node, leaveVolumes } = request;
    checkLimits(request);
    await Promise.all([moves.catchUp(), context.informer(kinds.PersistentVolume).catchUp()]);
    const podsWithVolumes = (): Set<string> =>
      new Set(groupsOn(node, context).flatMap(({ pods }) => pods.map(({ key }) => key)));
    const pods = await evictPods(request, leaveVolumes ? () => new Set() : podsWithVolumes);
    const preview = (leaving: readonly LeavingGroup[]) =>
      previewDrain(request, pods, { leaving, staying: podsWithVolumes() }, context);
    if (leaveVolumes) return request.plan ? preview([]) : { remaining: pods };
    if (!request.dryRun) await markForDrain(node, context);
    const leaving = await startMoves(request);
    const moving = new Set(leaving.flatMap(({ group }) => namesOf(group.volumes)));
    const [warnings, replicas] = [leftBehind(node, moving), remainingReplicas(node, moving, context)];
    if (!request.plan) return { warnings, remaining: [...pods, ...leaving.map(({ row }) => row), ...replicas] };
    const planned = await preview(leaving);
    const moved = [...planned.moves, ...(await plannedReplicas(node, planned.moves, context))];
    return { warnings, remaining: [...planned.remaining, ...replicas], moves: moved };
  };
}
