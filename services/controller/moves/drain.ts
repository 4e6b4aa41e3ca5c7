import { create } from '@bufbuild/protobuf';
import {
  type PlannedMove,
  PlannedMoveSchema,
  type VolumeMove,
  VolumeMoveSchema,
} from '../../../gen/berth/v1/volume_move_pb.ts';
import type { PersistentVolume } from '../../../gen/berth/v1/volume_pb.ts';
import { type DrainRequest, type RemainingPod, RemainingPodSchema } from '../../../gen/berth/v1/workload_service_pb.ts';
import { BerthError } from '../../../libs/errors/berth-error.ts';
import { holderOf } from '../../../libs/placement/disks/catalogue.ts';
import { kinds } from '../../../libs/resources/kinds.ts';
import { keyOf, metaOf, newMetadata } from '../../../libs/resources/metadata.ts';
import { parseQuantity } from '../../../libs/resources/quantity.ts';
import { putObject, type Transaction } from '../../../libs/store/operations.ts';
import { describeMove } from '../../../libs/volumes/move-progress.ts';
import { DRAIN_ANNOTATION, isOver } from '../../../libs/volumes/moves.ts';
import { DISK_HANDLERS, type VolumeUse } from '../../../libs/volumes/steps.ts';
import type { MoveContext } from './context.ts';
import { blockerOf, type Group, groupOf, isDaemon, outlivesPods } from './group.ts';

interface DrainAnswer {
  readonly remaining: RemainingPod[];
  readonly moves?: PlannedMove[];
  readonly warnings?: string[];
}

/** One step of a drain, which is over only when the node holds no volume either. */
export type DrainWithData = (request: DrainRequest) => Promise<DrainAnswer>;

const namesOf = (volumes: readonly PersistentVolume[]): string[] => volumes.map((each) => metaOf(each).name);

/** Those with a copy on the node that it has to be rid of. A mounted snapshot has no data of its own. */
function groupsOn(node: string, { view }: MoveContext): Group[] {
  const groups: Group[] = [];
  const seen = new Set<PersistentVolume>();
  for (const volume of view.catalogue.volumesOn(node)) {
    if (seen.has(volume) || volume.spec?.origin?.readOnly || !outlivesPods(volume, view.catalogue)) continue;
    const group = groupOf(volume, view);
    for (const each of group.volumes) seen.add(each);
    if (!group.pods.some(isDaemon)) groups.push(group);
  }
  return groups.sort((a, b) => (namesOf(a.volumes).join() < namesOf(b.volumes).join() ? -1 : 1));
}

function moveFor({ volumes: [first] }: Group, { node, force, bandwidth }: DrainRequest): VolumeMove {
  const volumeName = first?.metadata?.name;
  const name = `drain-${volumeName}-${first?.spec?.dataGeneration}`;
  const metadata = newMetadata({ name, annotations: { [DRAIN_ANNOTATION]: node } });
  return create(VolumeMoveSchema, { metadata, spec: { volumeName, force, bandwidth } });
}

function checkBandwidth(text: string): void {
  if (text !== '' && parseQuantity(text) <= 0) throw new BerthError('InvalidArgument', 'the bandwidth must be above 0');
}

export function drainWithData(context: MoveContext): DrainWithData {
  const { view, disruptions } = context;
  const moves = context.informer(kinds.VolumeMove);

  /** The move that has each volume, or else one that is waiting for it. */
  function movesByVolume(): Map<string, VolumeMove> {
    const waiting = [...moves.items.values()].filter((move) => !isOver(move));
    return new Map([
      ...waiting.map((move) => [move.spec?.volumeName ?? '', move] as const),
      ...waiting.flatMap((move) => (move.status?.volumes ?? []).map(({ name }) => [name, move] as const)),
    ]);
  }

  function stepOf(group: Group, request: DrainRequest, move: VolumeMove | undefined) {
    if (move) return { message: describeMove(move) };
    const { blocker, needsForce } = blockerOf(group, request.force) ?? {};
    if (needsForce) return { message: blocker, needsForce };
    const wanted = moveFor(group, request);
    const earlier = moves.items.get(metaOf(wanted).name);
    // What was cancelled or has failed stays so until the operator starts the drain again.
    if (earlier && !request.cordon && !request.dryRun) return { message: describeMove(earlier), givenUp: true };
    const metadata = { ...metaOf(wanted), resourceVersion: earlier?.metadata?.resourceVersion ?? '' };
    const write: Transaction = [putObject({ ...wanted, metadata })];
    return { message: 'moving', write };
  }

  async function plan({ node, force }: DrainRequest): Promise<Omit<DrainAnswer, 'remaining'>> {
    const isEmpty = view.catalogue.volumesOn(node).size === 0;
    // A node that does not answer is a blocker, which the plan goes on to name.
    const asked = isEmpty ? undefined : context.ask<Record<string, VolumeUse>>(node, DISK_HANDLERS.measure);
    const uses = await asked?.catch(() => undefined);
    const planner = context.openPlanner();
    const byVolume = movesByVolume();
    const groups = groupsOn(node, context);
    const planned = groups.flatMap((group) => {
      const destination = namesOf(group.volumes)
        .map((name) => byVolume.get(name)?.status?.destination)
        .find(Boolean);
      const where = destination ? { destination } : (blockerOf(group, force) ?? planner(group));
      return group.volumes.map((volume) => {
        const use = uses?.[metaOf(volume).uid];
        const sizes = use && { usedBytes: BigInt(use.usedBytes), activeBytes: BigInt(use.activeBytes) };
        const block = volume.spec?.volumeMode === 'Block';
        return create(PlannedMoveSchema, {
          volume: metaOf(volume).name,
          claim: holderOf(volume),
          block,
          ...where,
          ...sizes,
        });
      });
    });
    return { moves: planned };
  }

  function leftBehind(node: string, groups: readonly Group[]): string[] {
    const moving = new Set(groups.flatMap(({ volumes }) => volumes));
    const { catalogue } = view;
    const volumes = [...catalogue.volumesOn(node)].filter((each) => !moving.has(each) && outlivesPods(each, catalogue));
    return [
      ...namesOf(volumes).map((name) => `volume ${name} stays on ${node}`),
      ...[...catalogue.snapshotsOn(node)].map(
        (each) => `snapshot ${keyOf(metaOf(each))} stays on ${node}; export it to keep it`,
      ),
    ];
  }

  return async (request) => {
    const { node, dryRun } = request;
    checkBandwidth(request.bandwidth);
    if (request.leaveVolumes) return { remaining: [...(await disruptions.drain(request, () => new Set()))] };
    await Promise.all([moves.catchUp(), context.informer(kinds.PersistentVolume).catchUp()]);
    const carried = (): Set<string> =>
      new Set(groupsOn(node, context).flatMap(({ pods }) => pods.map(({ key }) => key)));
    const pods = await disruptions.drain(request, carried);
    const byVolume = movesByVolume();
    const groups = groupsOn(node, context);
    const steps = groups.map((group) => {
      const names = namesOf(group.volumes);
      const move = names.map((name) => byVolume.get(name)).find(Boolean);
      const volumes = group.volumes.map((volume) => holderOf(volume) ?? metaOf(volume).name);
      const [pod] = group.pods;
      return { ...stepOf(group, request, move), volumes, namespace: pod?.metadata.namespace, name: pod?.metadata.name };
    });
    if (!dryRun) await context.commit(steps.map(({ write = [] }) => write));
    const remaining = [...pods, ...steps.map(({ write: _write, ...rest }) => create(RemainingPodSchema, rest))];
    return { remaining, warnings: leftBehind(node, groups), ...(request.plan && (await plan(request))) };
  };
}
