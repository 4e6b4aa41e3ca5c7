// A move goes Pending, Reserving, Copying, Stopping, Verifying, Starting, Freeing, Succeeded. The switch to the new
// copy is committed on entering Starting. Until then, a failure or a cancellation leads through Undoing to Failed or
// Cancelled.

import { create } from '@bufbuild/protobuf';
import { MovedVolumeSchema } from '../../../../gen/berth/v1/volume_move_pb.ts';
import { movesByReplica } from '../../../../libs/decisions/placement/disks/replicas.ts';
import { deletePod } from '../../../../libs/model/pods/pod-operations.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { copiesOf, copyOn, findCopy } from '../../../../libs/model/volumes/copies.ts';
import { DISK_STEPS } from '../../../../libs/model/volumes/disk-steps.ts';
import { fenceOf } from '../../../../libs/model/volumes/failover.ts';
import { canEnterPool, DRAIN_ANNOTATION } from '../../../../libs/model/volumes/moves.ts';
import { copy, verify } from './copy-passes.ts';
import { chooseFor } from './destination-client.ts';
import { dropCopies, free, undo } from './free-copies.ts';
import { blockerOf, describeFailedOver, groupOf, type MoveGroup, outlivesPods } from './move-group.ts';
import {
  enter,
  failedOver,
  isInCluster,
  type MoveState,
  movesUnderWay,
  orderFor,
  type PhaseResult,
  podsOnSource,
  volumesOf,
  waiting,
} from './move-state.ts';
import { start } from './starting.ts';

/** A refusal whose cause the choice cannot see would otherwise repeat for ever. */
const REFUSALS_MAX = 5;

/** What a move waits for before it chooses, since it would be refused now and need not be in a moment. */
function delayOf({ volumes }: MoveGroup, wanted: string | undefined): string | undefined {
  if (volumes.some(fenceOf)) return 'a failover has begun';
  const inTheWay = volumes.flatMap((volume) =>
    copiesOf(volume.spec).filter(
      ({ role, allocation }) => role === 'Discarded' && (!movesByReplica(volume) || allocation?.node === wanted),
    ),
  );
  return inTheWay[0] && `waiting for ${inTheWay[0].allocation?.node} to wipe a replica`;
}

async function choose({ move, context }: MoveState): Promise<PhaseResult> {
  const { volumeName = '', node: wanted, force = false } = move.spec ?? {};
  const { storageIndex } = context.view;
  const volume = storageIndex.volumes.get(volumeName);
  if (!volume?.spec?.allocation) return enter('Failed', { failure: `there is no volume ${volumeName}` });
  if (!outlivesPods(volume, storageIndex))
    return enter('Failed', { failure: 'the volume goes with its pod, or is being deleted' });
  const group = groupOf(volume, context.view);
  const drained = metaOf(move).annotations[DRAIN_ANNOTATION];
  if (drained && drained !== group.node) return enter('Succeeded');
  // One move at a time leaves a node, so that a move's bandwidth cap is also the node's.
  const ahead = movesUnderWay(context).find(({ status }) => {
    const isShared = status?.volumes.some(({ name }) => group.volumes.some((each) => metaOf(each).name === name));
    return isShared || (status?.source === group.node && !['Starting', 'Freeing', 'Undoing'].includes(status.phase));
  });
  if (ahead) return waiting(`waiting for the move ${metaOf(ahead).name}`);
  const delay = delayOf(group, wanted);
  if (delay) return waiting(delay);
  const entersPool = wanted === group.node && canEnterPool(volume);
  const plan =
    blockerOf(group, force) ?? (entersPool ? { destination: wanted } : await chooseFor(context, group, wanted));
  // A drain's move waits for free space and does not fail, since its operator is waiting for the same.
  if ('blocker' in plan)
    return drained ? waiting(plan.blocker, context.settings.volumeRetry) : enter('Failed', { failure: plan.blocker });
  const volumes = (entersPool ? group.volumes.filter(canEnterPool) : group.volumes).map((each) =>
    create(MovedVolumeSchema, {
      name: metaOf(each).name,
      uid: metaOf(each).uid,
      dataGeneration: each.spec?.dataGeneration,
    }),
  );
  return enter('Reserving', { source: group.node, destination: plan.destination, volumes });
}

/**
 * Choosing a destination reserves nothing, so a bind may take its space first. Unless the move names its node, it then
 * releases what it has reserved there and chooses again.
 */
async function afterRefusal(state: MoveState, failure: string): Promise<PhaseResult> {
  const { move, status, memory } = state;
  memory.refusals = (memory.refusals ?? 0) + 1;
  if (move.spec?.node || memory.refusals >= REFUSALS_MAX) return enter('Undoing', { failure });
  const pending = enter('Pending', { source: '', destination: '', volumes: [], message: failure });
  return dropCopies(state, status.destination, pending);
}

async function reserve(state: MoveState): Promise<PhaseResult> {
  const { status, context } = state;
  for (const { name } of status.volumes) {
    const failure = await context.allocate({ case: 'copyVolume', value: { key: name, node: status.destination } });
    if (failure) return afterRefusal(state, failure);
  }
  await context.informer(kinds.PersistentVolume).catchUp();
  return enter('Copying');
}

async function stop(state: MoveState): Promise<PhaseResult> {
  const { status, memory, context } = state;
  // A run that had not yet seen this phase may have begun another pass, which must not count as the final one.
  memory.finished.clear();
  const sealing = status.volumes.map((each) => context.runStep(status.source, DISK_STEPS.seal, orderFor(state, each)));
  const users = new Set((await Promise.all(sealing)).flatMap((report) => report.users));
  if (users.size === 0) return enter('Verifying');
  // A replacement pod may have started before the seal.
  const holders = podsOnSource(state).filter(({ metadata }) => users.has(metadata.uid));
  const names = holders.map(({ metadata }) => metadata.name).join(', ') || 'a deleted pod';
  return { status: { message: `waiting for ${names} to exit` }, writes: holders.flatMap((pod) => deletePod(pod)) };
}

type Phase = (state: MoveState) => PhaseResult | Promise<PhaseResult>;

/** Wraps a phase that fills the destination's copies. A replica may have been discarded as the move began. */
function whileReserved(phase: Phase): Phase {
  return whilePossible((state) => {
    const { destination } = state.status;
    const isReserved = volumesOf(state).every(({ spec }) => copyOn(spec, destination, 'Incoming', 'Replica'));
    return isReserved ? phase(state) : enter('Undoing', { failure: `its copy on ${destination} has been discarded` });
  });
}

/** Wraps a phase before the switch, and undoes the move once either node can no longer take part. */
function whilePossible(phase: Phase): Phase {
  return (state) => {
    const { source, destination } = state.status;
    const taken = failedOver(state, 0);
    if (taken) return enter('Undoing', { failure: describeFailedOver(taken) });
    // The fence may yet be lifted, and the move then goes on.
    if (volumesOf(state).some(fenceOf)) return waiting('a failover has begun');
    const gone = [source, destination].find((node) => !isInCluster(state, node));
    if (gone) return enter('Undoing', { failure: `${gone} has left the cluster` });
    const inventories = state.context.informer(kinds.NodeLocalStorage).items;
    const old = [source, destination].find((node) => inventories.get(node)?.status?.transfer === undefined);
    if (old) return enter('Undoing', { failure: `the agent on ${old} is too old to move volumes; upgrade it` });
    const isStale = volumesOf(state).some(({ spec }) => findCopy(spec, 'Superseded'));
    return isStale ? enter('Undoing', { failure: 'an earlier release began it; move the volume again' }) : phase(state);
  };
}

/** Each function advances its phase a little, and is safe to repeat from the stored status alone. */
export const PHASES = new Map<string, Phase>([
  ['Pending', choose],
  ['Reserving', whilePossible(reserve)],
  ['Copying', whileReserved(copy)],
  ['Stopping', whileReserved(stop)],
  ['Verifying', whileReserved(verify)],
  ['Starting', start],
  ['Freeing', free],
  ['Undoing', undo],
]);
