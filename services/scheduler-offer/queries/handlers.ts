import { ForecastService } from '../../../gen/berth/internal/v1/forecast_pb.ts';
import { ClusterService } from '../../../gen/berth/v1/cluster_service_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { unwrap } from '../../../libs/model/resources/kinds.ts';
import type { Authenticate, RpcServer } from '../../../libs/transport/rpc/server.ts';
import type { TermSlot } from '../../../libs/transport/service/service.ts';
import type { Leadership } from '../scheduling/cluster-scheduler.ts';
import { forecast } from './forecast.ts';
import { listOffers } from './list-offers.ts';
import { findNode, forecastDrain } from './relocations.ts';
import { why } from './why.ts';

/** The questions that other services ask, or that api forwards once it knows the caller. */
export function serveQuestions(
  server: RpcServer,
  authenticate: Authenticate<void>,
  leadership: TermSlot<(cluster: string) => Leadership>,
): void {
  /** Every answer takes in what was written before the question. */
  async function caughtUp(cluster = ''): Promise<Leadership> {
    await Promise.all(Object.values(leadership.get()(cluster).sources).map((source) => source.catchUp()));
    return leadership.get()(cluster);
  }

  server.add(ClusterService, authenticate, {
    async listOffers({ cluster }) {
      const { scheduler, sources } = await caughtUp(cluster);
      return { offers: listOffers(scheduler.state, sources.offers) };
    },
    why: async (request) => why(request, await caughtUp(request.cluster)),
    plan() {
      throw new BerthError('Unimplemented', 'api answers Plan, and asks ForecastService for the placement');
    },
  });
  server.add(ForecastService, authenticate, {
    forecast: async ({ resources }, { signal }) => ({
      forecast: await forecast(resources.map(unwrap), { ...(await caughtUp()), signal }),
    }),
    forecastDrain: async (request, { signal }) => forecastDrain(request, await caughtUp(), signal),
    findNode: async (request) => findNode(request, await caughtUp()),
  });
}
