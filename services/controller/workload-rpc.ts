import { WorkloadService } from '../../gen/berth/v1/workload_service_pb.ts';
import { BerthError } from '../../libs/errors/berth-error.ts';
import type { Term } from '../../libs/manager/term.ts';
import type { Authenticate, RpcServer } from '../../libs/rpc/server.ts';
import type { ControllerContext } from './context.ts';
import type { Disruptions } from './disruption/disruptions.ts';
import { listRevisions } from './workloads/revisions.ts';

interface Leadership {
  readonly term: Term;
  readonly context: ControllerContext;
  readonly disruptions: Disruptions;
}

/** Serves WorkloadService to api and the other services. Each term hands its parts to the function returned. */
export function serveWorkloads(server: RpcServer, authenticate: Authenticate<void>): (leadership: Leadership) => void {
  let latest: Leadership | undefined;

  function leading(): Leadership {
    if (latest === undefined || latest.term.signal.aborted)
      throw new BerthError('Unavailable', 'this controller does not lead');
    return latest;
  }

  server.add(WorkloadService, authenticate, {
    listRevisions: async ({ name }) => ({ revisions: await listRevisions(leading().context, name) }),
    async evict(request) {
      await leading().disruptions.evict(request);
      return {};
    },
    drain: async (request) => ({ remaining: [...(await leading().disruptions.drain(request))] }),
  });
  return (leadership) => {
    latest = leadership;
  };
}
