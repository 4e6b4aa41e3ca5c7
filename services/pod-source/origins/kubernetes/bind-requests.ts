import { BindReplySchema, BindRequestSchema } from '../../../../gen/berth/internal/v1/binds_pb.ts';
import { untilAborted } from '../../../../libs/basics/async/wait.ts';
import { fromBinary, toBinary } from '../../../../libs/basics/codec/codec.ts';
import type { Bus } from '../../../../libs/transport/bus/bus.ts';
import { subjects } from '../../../../libs/transport/bus/subjects.ts';
import type { Runnable } from '../../../../libs/transport/manager/term.ts';
import type { Binder } from './binder.ts';
import type { DecisionReporter } from './decision-reporter.ts';
import type { ClusterFeeds } from './feeds.ts';
import type { PodPublisher } from './pod-publisher.ts';

interface Options {
  readonly bus: Bus;
  readonly cluster: string;
  readonly feeds: ClusterFeeds;
  readonly pods: PodPublisher;
  readonly binder: Binder;
  readonly reporter: DecisionReporter;
  /** Why what is known of the cluster may be out of date. */
  problem(): string | undefined;
}

/** Replies to the scheduler as soon as its binds are accepted, since a bind may wait minutes for a volume. */
export function serveBindRequests({ bus, cluster, feeds, pods, binder, reporter, problem }: Options): Runnable {
  let latestTerm = 0n;
  return async (signal) => {
    const unsubscribe = bus.subscribe(subjects.binds(cluster), (message) => {
      const { term, binds, preemptions, unplaced } = fromBinary(BindRequestSchema, message.data);
      // The scheduler resends an unanswered request, so it is handled once the watches are back.
      if (term < latestTerm || problem() !== undefined) return;
      latestTerm = term;
      const refusals = binds.flatMap((bind, index) => {
        const reason = binder.bind(bind);
        return reason === undefined ? [] : [{ index, reason }];
      });
      for (const preemption of preemptions) binder.preempt(preemption);
      for (const { pods: references, message: reason } of unplaced) {
        for (const { key, uid } of references) {
          const published = pods.get(key);
          if (published?.isPlaceable && published.pod.metadata.uid === uid) reporter.unschedulable(key, reason);
        }
      }
      feeds.flush();
      message.respond(toBinary(BindReplySchema, { refusals }));
    });
    await untilAborted(signal);
    unsubscribe();
  };
}
