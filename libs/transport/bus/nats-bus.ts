import { ErrorCode, type NatsConnection, NatsError, type Subscription } from 'nats';
import { createDeferred } from '../../basics/async/wait.ts';
import { BerthError, messageOf } from '../../basics/errors/berth-error.ts';
import type { Logger } from '../../basics/process/logger.ts';
import {
  type Bus,
  checkMessageSize,
  createInbox,
  deliver,
  type MessageHandler,
  mayReplyTo,
  nobodyAnswered,
  nobodyListens,
} from './bus.ts';
import { parseNatsServers } from './nats-address.ts';
import { keepConnected, type NatsAccess, type ReconnectOptions } from './nats-reconnect.ts';

export interface NatsBus extends Bus {
  /** Resolves at the first connection. */
  readonly connected: Promise<void>;
  /** Whether the server that was last reached asked for the credential. */
  usesCredential(): boolean;
  /** Like `request`, but without Berth's limit on a message's size. */
  requestLarge: Bus['request'];
}

/** The bus keeps trying after a failure. */
type NatsBusOptions = Pick<ReconnectOptions, 'access' | 'log'> & Partial<Pick<ReconnectOptions, 'onFailure'>>;

interface Subscriber {
  readonly pattern: string;
  readonly handler: MessageHandler;
  subscription?: Subscription;
}

const unreachable = (): BerthError => new BerthError('Unavailable', 'NATS is unreachable');

function requestFailure(subject: string, timeoutMs: number, cause: unknown): BerthError {
  const code = cause instanceof NatsError ? cause.code : undefined;
  if (code === ErrorCode.NoResponders) return nobodyListens(subject, cause);
  if (code === ErrorCode.Timeout) return nobodyAnswered(subject, timeoutMs, cause);
  return new BerthError('Unavailable', `a request on ${subject} failed: ${messageOf(cause)}`, { cause });
}

/** Returns at once, with a bus that is cut off until it connects in the background. It reconnects for ever. */
export function openNatsBus({ access, log, onFailure = () => {} }: NatsBusOptions): NatsBus {
  parseNatsServers(access().url);
  const subscribers = new Set<Subscriber>();
  const unanswered = new Set<(failure: BerthError) => void>();
  const connected = createDeferred();
  let connection: NatsConnection | undefined;
  let usesCredential = false;
  const live = (): NatsConnection | undefined => (connection?.isClosed() ? undefined : connection);

  function publish(subject: string, data: Uint8Array): void {
    checkMessageSize(subject, data);
    // Nothing is kept for later: every sender copes with loss.
    live()?.publish(subject, data);
  }

  function attach(subscriber: Subscriber): void {
    const { pattern, handler } = subscriber;
    subscriber.subscription = live()?.subscribe(pattern, {
      callback(error, received) {
        if (error) return log.warn({ err: error, pattern }, 'subscription failed');
        const { subject, data } = received;
        const respond = (answer: Uint8Array): void => {
          if (mayReplyTo(subject, received.reply)) publish(received.reply, answer);
        };
        deliver(handler, { subject, data, respond }, (err) => log.warn({ err, subject }, 'message not handled'));
      },
    });
  }

  const requestLarge: Bus['request'] = (subject, data, { timeoutMs }) =>
    new Promise((resolve, reject) => {
      const asked = live()?.request(subject, data, { timeout: timeoutMs, noMux: true, reply: createInbox(subject) });
      if (asked === undefined) throw unreachable();
      // The client never settles a request whose connection has closed.
      unanswered.add(reject);
      asked
        .then(
          (reply) => resolve(reply.data),
          (cause) => reject(requestFailure(subject, timeoutMs, cause)),
        )
        .finally(() => unanswered.delete(reject));
    });

  const close = keepConnected({
    access,
    log,
    onFailure,
    onConnect(dialled) {
      connection = dialled.connection;
      usesCredential = dialled.usedCredential;
      for (const subscriber of subscribers) attach(subscriber);
      connected.resolve();
    },
    onDisconnect() {
      for (const reject of unanswered) reject(unreachable());
      unanswered.clear();
    },
  });

  return {
    connected: connected.promise,
    usesCredential: () => usesCredential,
    publish,
    subscribe(pattern, handler) {
      const subscriber: Subscriber = { pattern, handler };
      subscribers.add(subscriber);
      attach(subscriber);
      return () => {
        subscribers.delete(subscriber);
        subscriber.subscription?.unsubscribe();
      };
    },
    async request(subject, data, options) {
      checkMessageSize(subject, data);
      return requestLarge(subject, data, options);
    },
    requestLarge,
    flush: async () => live()?.flush(),
    isConnected: () => live() !== undefined,
    close,
  };
}

export interface ConnectNatsOptions extends NatsAccess {
  readonly log: Logger;
  /** If set, an unreachable server is retried until this promise resolves. A refused credential still fails at once. */
  readonly waitUntil?: Promise<unknown>;
}

/** Resolves once connected. From then on it reconnects for ever. */
export async function connectNatsBus({ log, waitUntil, ...access }: ConnectNatsOptions): Promise<NatsBus> {
  const failed = createDeferred<never>();
  let connecting = true;
  function giveUp(failure: BerthError): void {
    if (!connecting || (waitUntil && failure.code === 'Unavailable')) return;
    void bus.close();
    failed.reject(failure);
  }
  const bus = openNatsBus({ access: () => access, log, onFailure: giveUp });
  void waitUntil?.then(() => giveUp(new BerthError('Cancelled', 'stopped while waiting for NATS')));
  await Promise.race([bus.connected, failed.promise]).finally(() => {
    connecting = false;
  });
  return bus;
}
