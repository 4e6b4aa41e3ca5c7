import { Agent, type ClientRequest, type IncomingMessage, request as startRequest } from 'node:http';
import type { Socket } from 'node:net';
import { errnoOf, messageOf } from '../../libs/errors/berth-error.ts';
import { type Balancer, failOnSilence } from '../../libs/routes/balancer.ts';
import type { RouteTable, Target } from '../../libs/routes/route-table.ts';
import type { Backend, Refusal } from './host-rules.ts';

const IDEMPOTENT = new Set(['GET', 'HEAD', 'OPTIONS', 'PUT', 'DELETE', 'TRACE']);
const IDLE_CONNECTION_MS = 4_000;
/** A request that crashes whoever reads it must not be offered to every pod. */
const FRESH_DELIVERIES_MAX = 2;

/** A client's request, ready to be sent on. */
export interface Outgoing {
  readonly incoming: IncomingMessage;
  readonly backend: Backend;
  readonly path: string;
  readonly headers: string[];
  /** Closes when the client is gone or has been answered. */
  readonly client: { readonly destroyed: boolean; once(event: 'close', listener: () => void): unknown };
}

export interface Answer {
  readonly response: IncomingMessage;
  /** Set when the pod switched protocols. */
  readonly upgraded?: Socket;
}

interface Failure {
  readonly error: unknown;
  /** How far the request got: to no pod, into a pooled connection, into a new one, or to the start of an answer. */
  readonly reached: 'nobody' | 'pooled' | 'fresh' | 'answer';
}

export interface Upstream {
  send(outgoing: Outgoing): Promise<Answer | Refusal>;
  close(): void;
}

function hasBody({ headers }: IncomingMessage): boolean {
  return headers['transfer-encoding'] !== undefined || Number(headers['content-length'] ?? 0) > 0;
}

function exchange(request: ClientRequest, { incoming, client }: Outgoing): Promise<Answer | Failure> {
  return new Promise((resolve) => {
    let reached = (): Failure['reached'] => 'nobody';
    // The body stays unread until a pod has accepted, so that another can still be given all of it.
    const deliver = (socket: Socket): void => {
      const readBefore = socket.bytesRead;
      reached = () => (socket.bytesRead > readBefore ? 'answer' : request.reusedSocket ? 'pooled' : 'fresh');
      if (hasBody(incoming)) incoming.pipe(request);
      else request.end();
    };
    request.on('socket', (socket) => {
      if (!socket.connecting) return deliver(socket);
      failOnSilence(socket);
      socket.once('connect', () => deliver(socket));
    });
    request.on('error', (error) => resolve({ error, reached: reached() }));
    request.on('response', (response) => resolve({ response }));
    request.on('upgrade', (response, upgraded, head) => {
      upgraded.unshift(head);
      resolve({ response, upgraded });
    });
    // Does nothing to a request that is over and has given its connection back.
    client.once('close', () => request.destroy());
  });
}

/**
 * A pooled connection may be closed by its pod just as it is used, and then nobody knows whether the request was
 * read. So only requests that are safe to repeat use the pool. The rest get a new connection each, which either
 * fails before anything is sent or reaches a pod that is still accepting.
 */
export function createUpstream(table: RouteTable, balancer: Balancer): Upstream {
  const pooled = new Agent({ keepAlive: true, timeout: IDLE_CONNECTION_MS, noDelay: true });
  const unpooled = new Agent({ noDelay: true });

  function attempt(outgoing: Outgoing, target: Target, agent: Agent): Promise<Answer | Failure> {
    const { incoming, path, headers } = outgoing;
    return exchange(startRequest({ ...target, agent, method: incoming.method, path, headers }), outgoing);
  }

  return {
    async send(outgoing) {
      const { incoming, backend, client } = outgoing;
      const repeatable = IDEMPOTENT.has(incoming.method ?? '') && !hasBody(incoming);
      let failure: Failure | undefined;
      let deliveries = 0;
      for await (const target of balancer.attempts(() => table.targetsOf(backend.service, backend.port))) {
        if (client.destroyed) break;
        let outcome = await attempt(outgoing, target, repeatable ? pooled : unpooled);
        // A stale connection says nothing against the pod, which may be the only one.
        if ('error' in outcome && outcome.reached === 'pooled' && !client.destroyed) {
          outcome = await attempt(outgoing, target, unpooled);
        }
        if ('response' in outcome) return outcome;
        failure = outcome;
        if (client.destroyed || failure.reached === 'answer') break;
        if (failure.reached === 'fresh' && (!repeatable || ++deliveries === FRESH_DELIVERIES_MAX)) break;
      }
      const name = `Service ${backend.service}`;
      if (failure === undefined) return { status: 503, reason: `${name} has no ready pod on port ${backend.port}` };
      const what = failure.reached === 'nobody' ? `cannot connect to any pod of ${name}` : `a pod of ${name} failed`;
      return { status: 502, reason: `${what}: ${errnoOf(failure.error) ?? messageOf(failure.error)}` };
    },
    close() {
      pooled.destroy();
      unpooled.destroy();
    },
  };
}
