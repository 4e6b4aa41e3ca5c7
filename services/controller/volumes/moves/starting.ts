// The Starting phase, in which the source's copies are kept until the pods are ready on the destination.

import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { deletePod } from '../../../../libs/model/pods/pod-operations.ts';
import { isTerminating } from '../../../../libs/model/pods/pod-record.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { findCopy } from '../../../../libs/model/volumes/copies.ts';
import { isHealthy } from '../../disruption/budget-controller.ts';
import { describeFailedOver, nameOf } from './move-group.ts';
import {
  enter,
  failedOver,
  isInCluster,
  isNodeSilent,
  type MoveState,
  type PhaseResult,
  podsOf,
  podsOnSource,
  volumesOf,
  waiting,
} from './move-state.ts';
import { switchedBack } from './switch.ts';

/** How long to wait for a stopped pod's replacement. None comes if its workload has been scaled down meanwhile. */
const REPLACEMENT_WAIT_MS = 10_000;

/** The volumes that the move copied whole. The others went by a replica, and only a failover takes those back. */
const supersededIn = (state: MoveState): PersistentVolume[] =>
  volumesOf(state).filter(({ spec }) => findCopy(spec, 'Superseded'));

/** Switching back loses what was written on the destination. So it takes a cancellation after that node's deletion. */
function afterLosingDestination(state: MoveState): PhaseResult {
  const { source, destination } = state.status;
  const superseded = supersededIn(state);
  const replicated = volumesOf(state).find(
    (each) => !superseded.includes(each) && each.spec?.allocation?.node === destination,
  );
  const failover = replicated && `"berth volume failover ${nameOf(replicated)} --node-is-gone" goes back to a replica`;
  if (failover && superseded.length === 0)
    return enter('Failed', { failure: `${destination} was deleted after the switch; ${failover}` });
  if (!isInCluster(state, source)) return enter('Freeing');
  if (state.move.spec?.cancel) return { ...enter('Undoing'), writes: superseded.map(switchedBack).map(putObject) };
  const cancel = `"berth volume cancel" goes back to the copy on ${source}`;
  return waiting(`${destination} has been deleted; ${failover ? `${cancel}, and ${failover}` : cancel}`);
}

export function start(state: MoveState): PhaseResult {
  const { move, status, memory } = state;
  const [taken, superseded] = [failedOver(state, 1), supersededIn(state)];
  if (taken && superseded.length === 0) return enter('Failed', { failure: describeFailedOver(taken) });
  if (!isInCluster(state, status.destination)) return afterLosingDestination(state);
  if (move.spec?.cancel) return { clearsCancel: true };
  memory.switchedAtMs ??= performance.now();
  // A replacement that was bound to the source before the switch can never start there.
  const stranded = (taken ? [] : podsOnSource(state)).filter((pod) => !isTerminating(pod));
  if (stranded.length > 0) return { writes: stranded.flatMap((pod) => deletePod(pod)) };
  const unready = volumesOf(state).find((volume) => volume.status?.data?.state !== 'Ready');
  if (unready) return waiting(unready.status?.data?.message || `waiting for ${status.destination} to take it over`);
  // A pod whose volumes a failover has parted cannot start until another move has joined them.
  const pods = taken ? [] : podsOf(state);
  const unhealthy = pods.find((pod) => !isHealthy(pod));
  if (unhealthy) return waiting(`the copy on ${status.source} is kept until ${unhealthy.metadata.name} is ready`);
  // Freeing cannot be undone, so it does not begin while the source could not wipe anything.
  if (superseded.length > 0 && isNodeSilent(state, status.source))
    return waiting(`${status.source} is silent, so its copy cannot be wiped yet`);
  const isExpected = status.stoppedPods > 0 && performance.now() - memory.switchedAtMs < REPLACEMENT_WAIT_MS;
  return pods.length === 0 && isExpected ? waiting('waiting for its pod to be replaced') : enter('Freeing');
}
