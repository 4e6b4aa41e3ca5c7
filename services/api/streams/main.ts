import { PodAccessService } from '../../../gen/berth/internal/v1/pod_access_pb.ts';
import { PodService } from '../../../gen/berth/v1/pod_service_pb.ts';
import { requireRole } from '../auth/credentials.ts';
import type { Api } from '../context.ts';
import { send } from './pods/send.ts';
import { sessionHandlers } from './pods/sessions.ts';
import { usageHandlers } from './pods/usage.ts';
import { createSwitchboard, type SwitchboardOptions } from './stream-broker.ts';
import { serveTransfers } from './volumes/transfer-service.ts';
import { serveVolumeData } from './volumes/volume-service.ts';

/** For api's own use. It checks no permission. */
export type PodLogs = ReturnType<typeof sessionHandlers>['logs'];

/** Both ends of reaching into pods: the public calls, and the one on which agents call back. */
export function servePodAccess(api: Api, options: Omit<SwitchboardOptions, 'bus'>): PodLogs {
  const { bus, server, gates, store } = api;
  const switchboard = createSwitchboard({ bus, ...options });
  const sessions = sessionHandlers(store, switchboard);
  server.add(PodService, gates.admins, {
    ...sessions,
    ...usageHandlers(api),
    send: (request, { signal }) => send(api, switchboard, request, signal),
  });
  serveVolumeData(api, switchboard);
  serveTransfers(api, switchboard);
  server.add(PodAccessService, gates.adminsAndNodes, {
    answer: (messages, { caller }) => switchboard.answer(requireRole(caller, 'node').subject, messages),
  });
  return sessions.logs;
}
