import { connect } from 'node:net';
import type { Duplex } from 'node:stream';
import type { Hello } from '../../../../../gen/berth/internal/v1/transfer_pb.ts';
import type { TransferEndpoint } from '../../../../../gen/berth/v1/volume_pb.ts';
import { BerthError } from '../../../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../../../libs/basics/process/logger.ts';
import type { Channel } from '../../../../../libs/transport/rpc/client.ts';
import { PeerLink } from './link.ts';
import { dialThroughApi, type RelayRequest } from './relay.ts';

export const KEEP_ALIVE = { keepAlive: true, keepAliveInitialDelay: 10_000, noDelay: true };
const DIAL_TIMEOUT_MS = 2_000;

interface Patience {
  /** For each step up to the end of the TLS handshake. */
  readonly openingMs: number;
  /** How long an address that timed out is skipped, so long as the route through api works. */
  readonly unreachableMs: number;
}

/** A move's last pass must not wait for a dead address while its pod is stopped. */
const FOR_TRANSFERS: Patience = { openingMs: 15_000, unreachableMs: 10 * 60_000 };
const FOR_PEERS: Patience = { openingMs: 5_000, unreachableMs: 5_000 };

const patienceFor = (hello?: Hello): Patience => (hello?.purpose ? FOR_PEERS : FOR_TRANSFERS);
const addressOf = (to?: TransferEndpoint): string => `${to?.address} ${to?.port}`;

/** Waits for `opening`. The stream is destroyed if that takes too long, or whenever `signal` aborts. */
export async function awaitOpening<Result>(
  stream: Duplex,
  { hello, signal }: { hello?: Hello; signal: AbortSignal },
  opening: Promise<Result>,
): Promise<Result> {
  const timer = setTimeout(() => stream.destroy(new Error('it did not answer in time')), patienceFor(hello).openingMs);
  const destroy = (): void => void stream.destroy();
  if (signal.aborted) destroy();
  signal.addEventListener('abort', destroy);
  stream.once('close', () => signal.removeEventListener('abort', destroy));
  return opening.finally(() => clearTimeout(timer));
}

export interface Call {
  readonly hello: Hello;
  /** The other node's. */
  readonly endpoint: TransferEndpoint | undefined;
  readonly signal: AbortSignal;
}

/**
 * The ways to another agent. The caller dials it. If that fails, the caller asks through api to be dialled back, and if
 * that fails too, api relays the bytes. The links that come of it are not yet authenticated.
 */
export interface Routes {
  open(call: Call, relay: RelayRequest): Promise<PeerLink>;
  /** Welcomes a call, and returns the link to go on with. */
  answer(link: PeerLink, call: Call, { isRelayed }: { isRelayed: boolean }): Promise<PeerLink>;
  /** Hands a call back to the `open` that waits for it. */
  takeCallBack(link: PeerLink, hello: Hello): Promise<void>;
}

export function createRoutes(api: Channel, log: Logger): Routes {
  /** By their ids, the calls through api that may yet be called back. */
  const waiting = new Map<string, { callBack?: PeerLink }>();
  const timedOutAtMs = new Map<string, number>();
  /** The addresses for which the latest call through api has worked. */
  const reachedThroughApi = new Set<string>();

  function greet(link: PeerLink, call: Call): Promise<{ value: { calledBack: boolean } }> {
    const greeting = link.send({ case: 'hello', value: call.hello }).then(() => link.receive('welcome'));
    return awaitOpening(link.stream, call, greeting);
  }

  /** A link on which the other node has answered the hello, or undefined if it cannot be reached. */
  async function dial(call: Call): Promise<PeerLink | undefined> {
    const { hello, endpoint: to } = call;
    const sinceTimeoutMs = performance.now() - (timedOutAtMs.get(addressOf(to)) ?? -Infinity);
    const hasOtherRoute = hello.callBack || reachedThroughApi.has(addressOf(to));
    if (!to?.port || (hasOtherRoute && sinceTimeoutMs < patienceFor(hello).unreachableMs)) return undefined;
    const socket = connect({ host: to.address, port: to.port, timeout: DIAL_TIMEOUT_MS, ...KEEP_ALIVE });
    socket.once('connect', () => {
      timedOutAtMs.delete(addressOf(to));
      socket.setTimeout(0);
    });
    socket.once('timeout', () => {
      timedOutAtMs.set(addressOf(to), performance.now());
      socket.destroy(new Error('timed out'));
    });
    const link = new PeerLink(socket);
    try {
      await greet(link, call);
      return link;
    } catch (err) {
      socket.destroy();
      // Peers dial again every few seconds.
      const level = hello.purpose ? 'debug' : 'info';
      log[level]({ err, address: to.address, port: to.port }, 'another agent cannot be reached directly');
      return undefined;
    }
  }

  async function openThroughApi(call: Call, relay: RelayRequest): Promise<PeerLink> {
    const found: { callBack?: PeerLink } = {};
    waiting.set(call.hello.callId, found);
    reachedThroughApi.delete(addressOf(call.endpoint));
    const relayed = new PeerLink(dialThroughApi(api, relay));
    try {
      const { value } = await greet(relayed, call);
      const [used, spare] = value.calledBack && found.callBack ? [found.callBack, relayed] : [relayed, found.callBack];
      spare?.stream.destroy();
      reachedThroughApi.add(addressOf(call.endpoint));
      return used;
    } catch (error) {
      for (const link of [relayed, found.callBack]) link?.stream.destroy();
      throw error;
    } finally {
      waiting.delete(call.hello.callId);
    }
  }

  return {
    open: async (call, relay) => (await dial(call)) ?? openThroughApi(call, relay),
    async answer(link, call, { isRelayed }) {
      const direct = isRelayed ? await dial({ ...call, hello: { ...call.hello, callBack: true } }) : undefined;
      await link.send({ case: 'welcome', value: { calledBack: direct !== undefined } }).catch((error) => {
        // A caller that has the welcome hangs up on api at once.
        if (!direct) throw error;
      });
      return direct ?? link;
    },
    async takeCallBack(link, { callId }) {
      const found = waiting.get(callId);
      if (!found || found.callBack) throw new BerthError('NotFound', 'no such call is waiting');
      found.callBack = link;
      await link.send({ case: 'welcome', value: {} });
    },
  };
}
