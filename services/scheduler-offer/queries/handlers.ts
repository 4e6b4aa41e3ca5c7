import type { MessageInitShape } from '@bufbuild/protobuf';
import { ForecastService } from '../../../gen/berth/internal/v1/forecast_pb.ts';
import type { NodeOfferSchema } from '../../../gen/berth/v1/cluster_service_pb.ts';
import { ClusterService } from '../../../gen/berth/v1/cluster_service_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { formatAmount } from '../../../libs/decisions/placement/explain/shortage.ts';
import { freeOn } from '../../../libs/decisions/placement/state/node-state.ts';
import { unwrap } from '../../../libs/model/resources/kinds.ts';
import type { Authenticate, RpcServer } from '../../../libs/transport/rpc/server.ts';
import type { TermSlot } from '../../../libs/transport/service/service.ts';
import type { ClusterScheduler } from '../scheduling/cluster-scheduler.ts';
import { findNode, findReplicaNode, forecastDrain } from './drains-and-moves.ts';
import { forecast } from './forecast.ts';

import { why } from './why.ts';

function listOffers({ scheduler, caches }: ClusterScheduler): MessageInitShape<typeof NodeOfferSchema>[] {
  const nodes = [...scheduler.state.nodes.values()].sort((a, b) => (a.node.name < b.node.name ? -1 : 1));
  return nodes.flatMap((nodeState) => {
    const { name, allocatable, offering, cordoned, runtimes } = nodeState.node;
    const ageMs = caches.offers.ageMs(name);
    if (ageMs === undefined) return [];
    const quantities = (amountOf: (resource: string) => number): Record<string, string> =>
      Object.fromEntries([...allocatable.keys()].map((each) => [each, formatAmount(each, amountOf(each))]));
    return {
      node: name,
      allocatable: quantities((resource) => allocatable.get(resource) ?? 0),
      free: quantities((resource) => freeOn(nodeState, resource)),
      pods: nodeState.pods.size,
      runtimes: [...runtimes],
      ageSeconds: Math.floor(ageMs / 1_000),
      expired: !offering,
      cordoned,
    };
  });
}

/** Serves the queries of other services, and those that api forwards once it has authorized the caller. */
export function serveQueries(
  server: RpcServer,
  authenticate: Authenticate<void>,
  schedulers: TermSlot<(cluster: string) => ClusterScheduler>,
): void {
  /** Catches up first, so that an answer reflects every write made before the query. */
  async function caughtUp(cluster = ''): Promise<ClusterScheduler> {
    await Promise.all(Object.values(schedulers.get()(cluster).caches).map((cache) => cache.catchUp()));
    return schedulers.get()(cluster);
  }

  server.add(ClusterService, authenticate, {
    listOffers: async ({ cluster }) => ({ offers: listOffers(await caughtUp(cluster)) }),
    why: async (request) => why(request, await caughtUp(request.cluster)),
    plan() {
      throw new BerthError('Unimplemented', 'api answers Plan, and asks ForecastService for the placement');
    },
  });
  server.add(ForecastService, authenticate, {
    forecast: async ({ resources }, { signal }) => ({
      forecast: await forecast(resources.map(unwrap), await caughtUp(), signal),
    }),
    forecastDrain: async (request, { signal }) => forecastDrain(request, await caughtUp(), signal),
    findNode: async (request) => findNode(request, await caughtUp()),
    findReplicaNode: async (request) => ({ destination: findReplicaNode(request, await caughtUp()) }),
  });
}
