import { WorkloadService } from '../../../gen/berth/v1/workload_service_pb.ts';
import type { Authenticate, RpcServer } from '../../../libs/transport/rpc/server.ts';
import { createTermSlot, type TermSlot } from '../../../libs/transport/service/service.ts';
import type { ControllerContext } from '../context.ts';
import type { Disruptions } from '../disruption/disruptions.ts';
import type { DrainNode } from '../volumes/moves/drain.ts';
import { listRevisions } from './revisions.ts';

interface Leadership {
  readonly context: ControllerContext;
  readonly disruptions: Disruptions;
  readonly drain: DrainNode;
}

/** Serves WorkloadService to api and the other services, from what each term puts in the slot. */
export function serveWorkloads(server: RpcServer, authenticate: Authenticate<void>): TermSlot<Leadership> {
  const leading = createTermSlot<Leadership>('controller');
  server.add(WorkloadService, authenticate, {
    listRevisions: async ({ name }) => ({ revisions: await listRevisions(leading.get().context, name) }),
    async evict(request) {
      await leading.get().disruptions.evict(request);
      return {};
    },
    drain: (request) => leading.get().drain(request),
  });
  return leading;
}
