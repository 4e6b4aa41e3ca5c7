import { WorkloadService } from '../../../gen/berth/v1/workload_service_pb.ts';
import { DRAIN_CALL_TIMEOUT_MS } from '../../../libs/model/nodes/drain-client.ts';
import { DEFAULT_NAMESPACE } from '../../../libs/model/resources/kinds.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { access } from '../auth/access.ts';
import type { Needs } from '../auth/guard.ts';
import type { Api } from '../context.ts';

/** Forwards to the controller's leader, which checks evictions against disruption budgets one at a time. */
export function serveWorkloads({ server, channelTo }: Api): void {
  const controller = createClient(WorkloadService, channelTo('controller'));
  const needs: Needs<typeof WorkloadService> = {
    listRevisions: ({ name }) =>
      access('list', 'controllerrevisions', { namespace: name?.namespace || DEFAULT_NAMESPACE }),
    evict: (pod) => access('create', 'pods/eviction', pod),
    drain: ({ node, dryRun }) => access(dryRun ? 'get' : 'create', 'nodes/drain', { name: node }),
  };
  server.add(WorkloadService, needs, {
    listRevisions: (request, { signal }) => controller.listRevisions(request, { signal }),
    evict: (request, { signal }) => controller.evict(request, { signal }),
    drain: (request, { signal }) => controller.drain(request, { signal, timeoutMs: DRAIN_CALL_TIMEOUT_MS }),
  });
}
