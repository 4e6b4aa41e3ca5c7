import type { PodStatus } from '../../../../gen/berth/v1/pod_pb.ts';
import { isReady, PODS, parseRecordKey } from '../../../../libs/model/pods/pod-record.ts';
import { createPodTable, type PodCache } from '../../../../libs/model/pods/pod-table.ts';
import type { Bus } from '../../../../libs/transport/bus/bus.ts';
import { LOCAL_CLUSTER, subjects } from '../../../../libs/transport/bus/subjects.ts';
import {
  createFeedSource,
  FEED_BEAT_MS,
  type FeedEntry,
  type FeedSource,
} from '../../../../libs/transport/feed/feed-source.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';

/** The store's pods, as a cache for pod-source and as the feed it sends on to the scheduler. */
export interface SchedulerFeed {
  readonly pods: PodCache;
  /** Publishes for as long as the term lasts. */
  publish(term: Term): Pick<FeedSource, 'sync'>;
}

/** The part of a status that placement reads. Other changes of status are left out of the feed. */
function summary(status: PodStatus | undefined): string {
  return `${status?.phase ?? 'Pending'} ${isReady(status)} ${status?.nominatedNodeName ?? ''}`;
}

export function createSchedulerFeed(store: Store, bus: Bus): SchedulerFeed {
  const table = createPodTable();
  const records = new Map<string, FeedEntry>();
  const summaryChanged = new Set<string>();
  let forward: ((entries: readonly FeedEntry[], whole: boolean) => void) | undefined;

  table.onChange((key, next, previous) => {
    if (summary(next?.status) !== summary(previous?.status)) summaryChanged.add(key);
  });

  function matters({ key, deleted }: FeedEntry): boolean {
    const [part, pod] = parseRecordKey(key);
    return part !== 'status' || deleted || summaryChanged.has(pod);
  }

  const follower = store.follow(PODS, (entries, whole) => {
    if (whole) records.clear();
    for (const entry of entries) {
      if (entry.deleted) records.delete(entry.key);
      else records.set(entry.key, entry);
    }
    summaryChanged.clear();
    table.apply(entries, whole);
    forward?.(entries.filter(matters), whole);
  });

  return {
    pods: { ...table, ...follower },
    publish(term) {
      const channel = { bus, subject: subjects.pods(LOCAL_CLUSTER), term: term.id };
      const open = (): FeedSource =>
        createFeedSource({ ...channel, revision: follower.position().revision, initial: records.values() });
      let source = open();
      forward = (entries, whole) => {
        if (whole) source = open();
        else source.append(entries);
      };
      term.signal.addEventListener('abort', () => {
        forward = undefined;
      });
      term.addWorkerLoop('feed-beat', FEED_BEAT_MS, () => source.beat());
      return { sync: (from) => source.sync(from) };
    },
  };
}
