import { PodAccessService } from '../../../gen/berth/internal/v1/pod_access_pb.ts';
import { PodService } from '../../../gen/berth/v1/pod_service_pb.ts';
import { requireRole } from '../auth/credentials.ts';
import type { Api } from '../context.ts';
import { send } from './pods/send.ts';
import { sessionHandlers } from './pods/sessions.ts';
import { usageHandlers } from './pods/usage.ts';
import { createStreamBroker, type StreamBrokerOptions } from './stream-broker.ts';
import { serveTransfers } from './volumes/transfer-service.ts';
import { serveVolumeData } from './volumes/volume-service.ts';

/** Streams a pod's log for api's own use. It checks no permission. */
export type PodLogs = ReturnType<typeof sessionHandlers>['logs'];

/**
 * Serves the streams between clients and agents (logs, exec, attach, port forwards and volumes' data), and the call
 * with which agents dial in.
 */
export function serveStreams(api: Api, options: Omit<StreamBrokerOptions, 'bus'>): PodLogs {
  const { bus, server, gates, store } = api;
  const broker = createStreamBroker({ bus, ...options });
  const sessions = sessionHandlers(store, broker);
  server.add(PodService, gates.admins, {
    ...sessions,
    ...usageHandlers(api),
    send: (request, { signal }) => send(api, broker, request, signal),
  });
  serveVolumeData(api, broker);
  serveTransfers(api, broker);
  server.add(PodAccessService, gates.adminsAndNodes, {
    answer: (messages, { caller }) => broker.acceptAgent(requireRole(caller, 'node').subject, messages),
  });
  return sessions.logs;
}
