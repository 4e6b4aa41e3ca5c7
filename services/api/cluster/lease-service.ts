import { LeaseService } from '../../../gen/berth/v1/lease_service_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import type { Fence } from '../../../libs/transport/manager/term.ts';
import { access } from '../auth/access.ts';
import type { Needs } from '../auth/guard.ts';
import type { Api } from '../context.ts';

/** Users' leases are kept apart from Berth's own, so a lease named "controller" cannot depose a service. */
function storedName(lease: string): string {
  if (/^[\w.-]{1,253}$/.test(lease)) return `user/${lease}`;
  throw new BerthError('InvalidArgument', 'a lease is named with 1 to 253 letters, digits, ".", "-" or "_"');
}

export function storedFence(fence: Fence | undefined): Fence | undefined {
  return fence && { lease: storedName(fence.lease), term: fence.term };
}

export function serveLeases({ server, store }: Api): void {
  const needs: Needs<typeof LeaseService> = {
    acquireLease: ({ lease }) => access('update', 'leases', { name: lease }),
    releaseLease: ({ fence }) => access('delete', 'leases', { name: fence?.lease }),
  };
  server.add(LeaseService, needs, {
    acquireLease: (request) => store.leases.acquireLease({ ...request, lease: storedName(request.lease) }),
    releaseLease: ({ fence }) => store.leases.releaseLease({ fence: storedFence(fence) }),
  });
}
