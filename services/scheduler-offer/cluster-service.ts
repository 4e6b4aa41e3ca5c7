import type { ClusterService } from '../../gen/berth/v1/cluster_service_pb.ts';
import { BerthError } from '../../libs/errors/berth-error.ts';
import type { Scheduler } from '../../libs/placement/scheduler.ts';
import type { Handlers } from '../../libs/rpc/server.ts';
import type { Store } from '../../libs/store/store.ts';
import type { Intake } from './intake.ts';
import { listOffers } from './list-offers.ts';
import type { Sources } from './sources.ts';
import { why } from './why.ts';

/** What one term's scheduler knows. */
export interface Leadership {
  readonly scheduler: Scheduler;
  readonly intake: Intake;
  readonly signal: AbortSignal;
}

export interface ClusterServiceOptions {
  readonly sources: Sources;
  readonly store: Store;
  leadership(): Leadership | undefined;
}

/** The public ClusterService, which api forwards here once it knows the caller. */
export function clusterHandlers({ sources, leadership }: ClusterServiceOptions): Handlers<typeof ClusterService> {
  /** Every answer takes in all that was written before the question. */
  async function caughtUp(): Promise<Leadership> {
    await Promise.all(Object.values(sources).map((source) => source.catchUp()));
    const current = leadership();
    if (current === undefined || current.signal.aborted)
      throw new BerthError('Unavailable', 'this scheduler is not the leader');
    return current;
  }

  return {
    listOffers: async () => ({ offers: listOffers((await caughtUp()).scheduler.fleet, sources.offers) }),
    why: async (request) => why(request, await caughtUp(), sources.pods),
  };
}
