import { WorkloadService } from '../../../gen/berth/v1/workload_service_pb.ts';
import { DRAIN_CALL_TIMEOUT_MS } from '../../../libs/model/nodes/drain.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import type { Api } from '../context.ts';

/** The controller's leader answers these, since evictions must take turns in one place. */
export function serveWorkloads({ server, gates, channelTo }: Api): void {
  const controller = createClient(WorkloadService, channelTo('controller'));
  server.add(WorkloadService, gates.admins, {
    listRevisions: (request, { signal }) => controller.listRevisions(request, { signal }),
    evict: (request, { signal }) => controller.evict(request, { signal }),
    drain: (request, { signal }) => controller.drain(request, { signal, timeoutMs: DRAIN_CALL_TIMEOUT_MS }),
  });
}
