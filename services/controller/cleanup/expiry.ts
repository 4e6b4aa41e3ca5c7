import type { Event } from '../../../gen/berth/v1/cluster_pb.ts';
import { isCounted } from '../../../libs/model/pods/pod-marks.ts';
import { removePod } from '../../../libs/model/pods/pod-operations.ts';
import { isFinal, isMirror, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { controllerOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { removeObject } from '../../../libs/model/resources/object-operations.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../context.ts';

function oldestBeyond<Item>(items: Item[], kept: number, timeMsOf: (item: Item) => number): Item[] {
  if (items.length <= kept) return [];
  return items.sort((left, right) => timeMsOf(left) - timeMsOf(right)).slice(0, items.length - kept);
}

function lastSeenMs(event: Event): number {
  return Date.parse(event.lastTimestamp) || Date.parse(metaOf(event).creationTimestamp);
}

/** A Job's pod is kept until the Job has counted it, or the Job would run its work again. */
function mayBeRemoved(pod: PodRecord): boolean {
  return isFinal(pod.status) && !isMirror(pod) && (controllerOf(pod.metadata)?.kind !== 'Job' || isCounted(pod));
}

/** Bounds the age and number of events, and the number of ended pods. */
export function startExpiry(term: Term, { settings, pods, informer, commit }: ControllerContext): void {
  term.addWorkerLoop('expiry', settings.sweepPeriod, async () => {
    const events = [...informer(kinds.Event).items.values()];
    const cutoffMs = Date.now() - settings.eventTtl;
    const unexpired = events.filter((event) => lastSeenMs(event) > cutoffMs).length;
    const ended = [...pods.pods.values()].filter(mayBeRemoved);
    const oldEvents = oldestBeyond(events, Math.min(unexpired, settings.eventsMax), lastSeenMs);
    const oldPods = oldestBeyond(ended, settings.endedPodsMax, (pod) => Number(pod.statusRevision));
    await commit([...oldEvents.map((event) => [removeObject(event)]), ...oldPods.map(removePod)]);
  });
}
