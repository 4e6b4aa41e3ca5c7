import { ForecastService } from '../../gen/berth/internal/v1/forecast_pb.ts';
import { ClusterService } from '../../gen/berth/v1/cluster_service_pb.ts';
import { BerthError } from '../../libs/errors/berth-error.ts';
import type { Scheduler } from '../../libs/placement/scheduler.ts';
import { unwrap } from '../../libs/resources/kinds.ts';
import type { Authenticate, RpcServer } from '../../libs/rpc/server.ts';
import type { TermSlot } from '../../libs/service/service.ts';
import { forecast } from './forecast.ts';
import type { Intake } from './intake.ts';
import { listOffers } from './list-offers.ts';
import type { Sources } from './sources.ts';
import { why } from './why.ts';

/** What one term's scheduler knows. */
export interface Leadership {
  readonly scheduler: Scheduler;
  readonly intake: Intake;
}

/** The questions that api forwards here once it knows the caller. */
export function serveQuestions(
  server: RpcServer,
  authenticate: Authenticate<void>,
  { sources, leadership }: { sources: Sources; leadership: TermSlot<Leadership> },
): void {
  /** Every answer takes in what was written before the question. */
  async function caughtUp(): Promise<Leadership> {
    await Promise.all(Object.values(sources).map((source) => source.catchUp()));
    return leadership.get();
  }

  server.add(ClusterService, authenticate, {
    listOffers: async () => ({ offers: listOffers((await caughtUp()).scheduler.fleet, sources.offers) }),
    why: async (request) => why(request, await caughtUp(), sources.pods),
    plan() {
      throw new BerthError('Unimplemented', 'api answers Plan, and asks ForecastService for the placement');
    },
  });
  server.add(ForecastService, authenticate, {
    forecast: async ({ resources }, { signal }) => ({
      forecast: await forecast(resources.map(unwrap), { ...(await caughtUp()), sources, signal }),
    }),
  });
}
