import { ReplicaService } from '../../../../gen/berth/internal/v1/replica_service_pb.ts';
import { invalid } from '../../../../libs/basics/errors/berth-error.ts';
import type { Authenticate, RpcServer } from '../../../../libs/transport/rpc/server.ts';
import { createTermSlot, type TermSlot } from '../../../../libs/transport/service/service.ts';
import type { RestoreHold } from '../../../../libs/transport/store/restores.ts';
import type { Caches } from '../../caches.ts';
import { listVolumeCopies } from './live-copies.ts';
import type { BeginFailover } from './replica-controller.ts';

interface ReplicaSlots {
  readonly copies: TermSlot<Caches>;
  readonly failovers: TermSlot<BeginFailover>;
}

/** Serves ReplicaService to api, from what each term puts in the slots. Copies are listed during a restore hold too. */
export function serveReplicas(server: RpcServer, authenticate: Authenticate<void>, hold: RestoreHold): ReplicaSlots {
  const [copies, failovers] = [createTermSlot<Caches>('controller'), createTermSlot<BeginFailover>('controller')];
  const unlessHeld = hold.guard(authenticate);
  const byMethod: Authenticate<void> = (token, call) =>
    (call?.method === ReplicaService.method.describeCopies ? authenticate : unlessHeld)(token, call);
  server.add(ReplicaService, byMethod, {
    describeCopies: ({ namespace }) => ({ volumes: listVolumeCopies(copies.get(), namespace) }),
    async beginFailover({ request }) {
      return { response: await failovers.get()(request ?? invalid('the request is empty')) };
    },
  });
  return { copies, failovers };
}
