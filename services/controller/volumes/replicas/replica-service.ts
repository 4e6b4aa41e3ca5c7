import { ReplicaService } from '../../../../gen/berth/internal/v1/replica_service_pb.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import type { Authenticate, RpcServer } from '../../../../libs/transport/rpc/server.ts';
import { createTermSlot, type TermSlot } from '../../../../libs/transport/service/service.ts';
import type { Caches } from '../../caches.ts';
import { listVolumeCopies } from './live-copies.ts';

/** Serves ReplicaService to api, from what each term puts in the slot. */
export function serveReplicas(server: RpcServer, authenticate: Authenticate<void>): TermSlot<Caches> {
  const leader = createTermSlot<Caches>('controller');
  server.add(ReplicaService, authenticate, {
    describeCopies: ({ namespace }) => ({ volumes: listVolumeCopies(leader.get(), namespace) }),
    beginFailover: () => refuse('not built yet'),
  });
  return leader;
}
