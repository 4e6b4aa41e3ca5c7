import { connect, ErrorCode, Events, type NatsConnection, NatsError } from 'nats';
import { BerthError, messageOf } from '../errors/berth-error.ts';
import type { Logger } from '../log/logger.ts';
import { type Bus, checkMessageSize, createInbox, deliver, mayReplyTo, nobodyAnswered, nobodyListens } from './bus.ts';

const RECONNECT_WAIT_MS = 250;
const PING_INTERVAL_MS = 5_000;

async function dial(servers: readonly URL[]): Promise<NatsConnection> {
  const hosts = servers.map((server) => server.host);
  const user = decodeURIComponent(servers[0]?.username ?? '');
  const pass = decodeURIComponent(servers[0]?.password ?? '');
  try {
    return await connect({
      servers: hosts,
      ...(pass ? { user, pass } : user ? { token: user } : {}),
      ...(servers[0]?.protocol === 'tls:' ? { tls: {} } : {}),
      timeout: 5_000,
      maxReconnectAttempts: -1,
      reconnectTimeWait: RECONNECT_WAIT_MS,
      pingInterval: PING_INTERVAL_MS,
      noAsyncTraces: true,
    });
  } catch (cause) {
    throw new BerthError('Unavailable', `cannot reach NATS at ${hosts.join(', ')}: ${messageOf(cause)}`, { cause });
  }
}

function parseServers(urls: string): URL[] {
  return urls.split(',').map((text) => {
    const url = URL.canParse(text) ? new URL(text) : undefined;
    if (url?.host && ['nats:', 'tls:'].includes(url.protocol)) return url;
    throw new BerthError('InvalidArgument', 'a NATS address looks like nats://127.0.0.1:4222');
  });
}

/** `url` is one or more of nats://[user:password@]host:port, with commas between. Reconnects for ever. */
export async function connectNatsBus({ url, log }: { url: string; log: Logger }): Promise<Bus> {
  const connection = await dial(parseServers(url));
  let connected = true;

  void (async () => {
    for await (const { type, data } of connection.status()) {
      if (type === Events.Disconnect || type === Events.Reconnect) {
        connected = type === Events.Reconnect;
        log.warn({ server: data }, connected ? 'NATS is back' : 'NATS is unreachable');
      } else if (type === Events.Error) log.warn({ reason: data }, 'NATS reported an error');
    }
  })();

  function publish(subject: string, data: Uint8Array): void {
    checkMessageSize(subject, data);
    // The client would buffer without limit while cut off. Every sender copes with loss.
    if (connected && !connection.isClosed()) connection.publish(subject, data);
  }

  return {
    publish,
    subscribe(pattern, handler) {
      const subscription = connection.subscribe(pattern, {
        callback(error, received) {
          if (error) return log.warn({ err: error, pattern }, 'subscription failed');
          const { subject, data } = received;
          const respond = (answer: Uint8Array): void => {
            if (mayReplyTo(subject, received.reply)) publish(received.reply, answer);
          };
          deliver(handler, { subject, data, respond }, (err) => log.warn({ err, subject }, 'message not handled'));
        },
      });
      return () => subscription.unsubscribe();
    },
    async request(subject, data, { timeoutMs }) {
      checkMessageSize(subject, data);
      if (!connected) throw new BerthError('Unavailable', 'NATS is unreachable');
      try {
        const options = { timeout: timeoutMs, noMux: true, reply: createInbox(subject) };
        return (await connection.request(subject, data, options)).data;
      } catch (cause) {
        const code = cause instanceof NatsError ? cause.code : undefined;
        if (code === ErrorCode.NoResponders) throw nobodyListens(subject, cause);
        if (code === ErrorCode.Timeout) throw nobodyAnswered(subject, timeoutMs, cause);
        throw new BerthError('Unavailable', `a request on ${subject} failed: ${messageOf(cause)}`, { cause });
      }
    },
    flush: () => connection.flush(),
    isConnected: () => connected && !connection.isClosed(),
    close: () => connection.close(),
  };
}
