import { ClusterService } from '../../gen/berth/v1/cluster_service_pb.ts';
import { createClient } from '../../libs/rpc/client.ts';
import type { Api } from './api-context.ts';

/** The scheduler's leader answers these from its own state. */
export function serveCluster({ server, gates, channelTo }: Api): void {
  const scheduler = createClient(ClusterService, channelTo('scheduler-offer'));
  server.add(ClusterService, gates.admins, {
    listOffers: (request, { signal }) => scheduler.listOffers(request, { signal }),
    why: (request, { signal }) => scheduler.why(request, { signal }),
  });
}
