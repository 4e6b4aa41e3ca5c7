import { PodAccessService } from '../../../gen/berth/internal/v1/pod_access_pb.ts';
import { PodService } from '../../../gen/berth/v1/pod_service_pb.ts';
import type { Api } from '../api-context.ts';
import { requireRole } from '../credentials.ts';
import { send } from './send.ts';
import { sessionHandlers } from './sessions.ts';
import { createSwitchboard, type SwitchboardOptions } from './switchboard.ts';
import { usageHandlers } from './usage.ts';

/** Both ends of reaching into pods: the public calls, and the one on which agents call back. */
export function servePodAccess(api: Api, options: Omit<SwitchboardOptions, 'bus'>): void {
  const { bus, server, gates, store } = api;
  const switchboard = createSwitchboard({ bus, ...options });
  server.add(PodService, gates.admins, {
    ...sessionHandlers(store, switchboard),
    ...usageHandlers(api),
    send: (request, { signal }) => send(api, switchboard, request, signal),
  });
  server.add(PodAccessService, gates.anyone, {
    answer: (messages, { caller }) => switchboard.answer(requireRole(caller, 'node').subject, messages),
  });
}
