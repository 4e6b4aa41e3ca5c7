import { Agent, type IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import { errnoOf, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import type { Backends, TrafficSource } from '../../../libs/model/routes/backends.ts';
import { type Balancer, connectTo } from '../../../libs/model/routes/balancer.ts';
import type { PodAddress } from '../../../libs/model/routes/route-table.ts';
import { exchange, type OutgoingRequest, type PodResponse, type SendFailure } from './exchange.ts';
import { type Header, hasBody } from './headers.ts';
import type { HttpRefusal } from './host-rules.ts';

const IDEMPOTENT = new Set(['GET', 'HEAD', 'OPTIONS', 'PUT', 'DELETE', 'TRACE']);
const IDLE_CONNECTION_MS = 4_000;
/** A request that crashes the pod that reads it must not be sent to every pod. */
const DELIVERIES_MAX = 2;

export interface Upstream {
  send(outgoing: OutgoingRequest, source: TrafficSource): Promise<PodResponse | HttpRefusal>;
  close(): void;
}

/** These schemes authenticate a connection, not a request, so that connection must never serve another client. */
function authenticatesConnection({ headers }: IncomingMessage): boolean {
  return /^(NTLM|Negotiate)\b/i.test(headers.authorization ?? headers['proxy-authorization'] ?? '');
}

/** A connection that carries one request and is closed. */
async function sendOnNewConnection(outgoing: OutgoingRequest, target: PodAddress): Promise<PodResponse | SendFailure> {
  let socket: Socket;
  try {
    socket = await connectTo(target);
  } catch (error) {
    return { error, reached: 'nobody' };
  }
  const { incoming, headers } = outgoing;
  if (incoming.socket.destroyed) {
    socket.destroy();
    return { error: 'the client has left', reached: 'nobody' };
  }
  // A pod that is told to close does so with its answer, and takes no more of the body. Otherwise it should close
  // first, which keeps the router's ports out of TIME_WAIT.
  const isUploading = hasBody(incoming) && !incoming.complete;
  const closing: Header[] = isUploading || incoming.headers.upgrade ? [] : [['Connection', 'close']];
  socket.once('free', () => socket.destroy());
  return exchange({ ...outgoing, headers: [...headers, ...closing] }, { createConnection: () => socket });
}

/**
 * A pooled connection may be closed by its pod just as it is used, and then nobody knows whether the request was
 * read. So only requests that are safe to repeat use the pool. The rest get a new connection each, which either
 * fails before anything is sent or reaches a pod that is still accepting.
 */
export function createUpstream(backends: Pick<Backends, 'targetsOf' | 'sessionOf'>, balancer: Balancer): Upstream {
  const pool = new Agent({ keepAlive: true, timeout: IDLE_CONNECTION_MS, noDelay: true });
  /** For a client that has authenticated a connection: a pool of its own, and the pods that it has reached. */
  const reserved = new WeakMap<Socket, { agent: Agent; pods: PodAddress[] }>();

  function reservedFor(incoming: IncomingMessage) {
    if (!reserved.has(incoming.socket) && authenticatesConnection(incoming)) {
      const agent = new Agent({ keepAlive: true, maxSockets: 1, noDelay: true });
      reserved.set(incoming.socket, { agent, pods: [] });
      incoming.socket.once('close', () => agent.destroy());
    }
    return reserved.get(incoming.socket);
  }

  return {
    async send(outgoing, source) {
      const { incoming, backend } = outgoing;
      const client = incoming.socket;
      const repeatable = IDEMPOTENT.has(incoming.method ?? '') && !hasBody(incoming);
      const own = reservedFor(incoming);
      const agent = own?.agent ?? (repeatable ? pool : undefined);
      let failure: SendFailure | undefined;
      let deliveries = 0;

      function targets(): readonly PodAddress[] {
        const all = backends.targetsOf(backend.service, backend.port, source);
        if (own === undefined || failure) return all;
        const known = own.pods.findLast((pod) => all.some(({ host, port }) => host === pod.host && port === pod.port));
        return known ? [known] : all;
      }

      // An Ingress's clients often share the address of a proxy in front, which would put them all on one pod.
      const session = backend.named && backends.sessionOf(backend.service, backend.port, client.remoteAddress);
      for await (const target of balancer.attempts(targets, session)) {
        if (client.destroyed) break;
        let outcome = await (agent ? exchange(outgoing, { ...target, agent }) : sendOnNewConnection(outgoing, target));
        // A stale pooled connection does not mean that the pod has failed, and the pod may be the only one.
        if ('error' in outcome && outcome.reached === 'pooled' && repeatable && !client.destroyed) {
          outcome = await sendOnNewConnection(outgoing, target);
        }
        if ('response' in outcome) {
          if (own && !own.pods.includes(target)) own.pods.push(target);
          return outcome;
        }
        failure = outcome;
        if (client.destroyed || failure.reached === 'answer') break;
        if (failure.reached !== 'nobody' && (!repeatable || ++deliveries === DELIVERIES_MAX)) break;
      }
      const name = `Service ${backend.service}`;
      if (failure === undefined) return { status: 503, reason: `${name} has no ready pod on port ${backend.port}` };
      const what = failure.reached === 'nobody' ? `cannot connect to any pod of ${name}` : `a pod of ${name} failed`;
      return { status: 502, reason: `${what}: ${errnoOf(failure.error) ?? messageOf(failure.error)}` };
    },
    close: () => pool.destroy(),
  };
}
