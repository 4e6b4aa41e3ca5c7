import { PodAccessService } from '../../../gen/berth/internal/v1/pod_access_pb.ts';
import {
  type AttachRequest,
  type ExecRequest,
  PodService,
  type PortForwardRequest,
} from '../../../gen/berth/v1/pod_service_pb.ts';
import { access, type ResourceAccess } from '../auth/access.ts';
import { deny, nodeNameOf } from '../auth/credentials.ts';
import type { Needs } from '../auth/guard.ts';
import type { Api } from '../context.ts';
import { send } from './pods/send.ts';
import { sessionHandlers } from './pods/sessions.ts';
import { usageHandlers } from './pods/usage.ts';
import { createStreamBroker, type StreamBroker, type StreamBrokerOptions } from './stream-broker.ts';
import { serveBackupAccess } from './volumes/backup-access-service.ts';
import { serveVolumeLeases } from './volumes/lease-service.ts';
import { serveTransfers } from './volumes/transfer-service.ts';
import { serveVolumeData } from './volumes/volume-service.ts';

/** Streams a pod's log for api's own use. It checks no permission. */
export type PodLogs = ReturnType<typeof sessionHandlers>['logs'];

function sessionAccess(resource: string, { event }: ExecRequest | AttachRequest | PortForwardRequest): ResourceAccess {
  return event.case === 'start' ? access('create', resource, event.value) : deny('the first message must be "start"');
}

/**
 * Serves the streams between clients and agents (logs, exec, attach, port forwards and volumes' data), and the call
 * with which agents dial in.
 */
export function serveStreams(
  api: Api,
  options: Omit<StreamBrokerOptions, 'bus'>,
): { podLogs: PodLogs; broker: StreamBroker } {
  const { bus, server, store } = api;
  const broker = createStreamBroker({ bus, ...options });
  const sessions = sessionHandlers(store, broker);
  const podNeeds: Needs<typeof PodService> = {
    logs: (pod) => access('get', 'pods/log', pod),
    exec: (first) => sessionAccess('pods/exec', first),
    attach: (first) => sessionAccess('pods/attach', first),
    portForward: (first) => sessionAccess('pods/portforward', first),
    send: ({ namespace, workload, payload }) =>
      access('create', payload.case === 'signal' ? 'pods/signal' : 'pods/exec', {
        namespace: namespace || workload?.namespace,
      }),
    listPodUsage: (pods) => access('list', 'pods/metrics', pods),
    listNodeUsage: (nodes) => access('list', 'nodes/metrics', nodes),
  };
  server.add(PodService, podNeeds, {
    ...sessions,
    ...usageHandlers(api),
    send: (request, { signal }) => send(api, broker, request, signal),
  });
  serveVolumeData(api, broker);
  serveTransfers(api, broker);
  serveBackupAccess(api);
  serveVolumeLeases(api);
  const podAccessNeeds: Needs<typeof PodAccessService> = { answer: access('create', 'nodes/streams') };
  server.add(PodAccessService, podAccessNeeds, {
    answer: (messages, { caller }) => broker.acceptAgent(nodeNameOf(caller), messages),
  });
  return { podLogs: sessions.logs, broker };
}
