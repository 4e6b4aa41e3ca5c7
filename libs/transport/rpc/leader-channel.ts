import { LeaderSchema } from '../../../gen/berth/internal/v1/feed_pb.ts';
import { backoffMs, createScope, sleep } from '../../basics/async/wait.ts';
import { fromBinary, toBinary } from '../../basics/codec/codec.ts';
import { BerthError, hasCode, refuse } from '../../basics/errors/berth-error.ts';
import { isLoopback, overTls, parseEndpoints } from '../../basics/net/address.ts';
import type { Bus } from '../bus/bus.ts';
import { subjects } from '../bus/subjects.ts';
import { createChannel } from './channel.ts';
import { CALL_TIMEOUT_MS, type Channel } from './client.ts';
import type { ServingConfig } from './server.ts';

const LOOKUP_TIMEOUT_MS = 250;
const RECHECK_MS = 1_000;
const RETRY = { firstMs: 10, maxMs: 250 };

/** Tells callers where the role's leader listens, until `signal` aborts. */
export function announceLeader(
  bus: Bus,
  { role, address, term, signal }: { role: string; address: string; term: bigint; signal: AbortSignal },
): void {
  if (signal.aborted) return;
  const answer = toBinary(LeaderSchema, { address, term });
  const unsubscribe = bus.subscribe(subjects.leader(role), (message) => message.respond(answer));
  signal.addEventListener('abort', unsubscribe);
}

/** What one control-plane service needs to call another. A ServiceContext is one. */
export interface ServiceCaller extends Pick<ServingConfig, 'identity' | 'allowsPlain'> {
  readonly bus: Bus;
  readonly serviceToken: string;
}

/** A resent call may conflict with its own first attempt, so the conflict must not be reported as a refusal. */
export function outcomeUnknown(role: string): BerthError {
  return new BerthError('Unavailable', `${role} was interrupted; the change may or may not have been made`);
}

interface Leader {
  readonly address: string;
  readonly channel: Channel;
  /** The calls in flight to this leader. */
  readonly calls: Set<AbortController>;
  term: bigint;
}

/**
 * A channel to whichever replica leads `role`. The address is kept until a call fails or another leader answers, so
 * calls go on while the bus is down. A unary call is retried across a change of leader until its deadline, so it must
 * be safe to repeat.
 */
export function createLeaderChannel(caller: ServiceCaller, role: string): Channel {
  const { bus, serviceToken: token, identity, allowsPlain } = caller;
  const closing = createScope();
  let current: Leader | undefined;
  let needsLookup = true;
  let lookup: Promise<void> | undefined;
  let recheck: NodeJS.Timeout | undefined;

  function follow({ address, term }: Pick<Leader, 'address' | 'term'>): void {
    // A former leader that has just woken may answer too.
    if (closing.signal.aborted || (!needsLookup && current && term < current.term)) return;
    needsLookup = false;
    if (address === current?.address) {
      current.term = term;
      return;
    }
    if (allowsPlain && parseEndpoints(address).some(({ host }) => !isLoopback(host))) {
      needsLookup = true;
      refuse(`${role} at ${address} listens beyond loopback and this process does not; give it --host`);
    }
    const replaced = new BerthError('Unavailable', `the ${role} service has a new leader`);
    for (const call of current?.calls ?? []) call.abort(replaced);
    current?.channel.close();
    const channel = createChannel({ address: identity ? overTls(address) : address, token, identity });
    current = { address, term, channel, calls: new Set() };
  }

  async function lookUpLeader(): Promise<void> {
    try {
      const answer = await bus.request(subjects.leader(role), new Uint8Array(), { timeoutMs: LOOKUP_TIMEOUT_MS });
      follow(fromBinary(LeaderSchema, answer));
    } catch (error) {
      // With no answer, the last known address is still the best guess.
      if (!hasCode(error, 'Unavailable', 'DeadlineExceeded')) throw error;
    } finally {
      lookup = undefined;
    }
  }

  /** Calls to a frozen or powered-off leader hang and do not fail. So while calls wait, this looks for a successor. */
  function recheckWhileWaiting(): void {
    recheck ??= setTimeout(() => {
      recheck = undefined;
      if (closing.signal.aborted || !current?.calls.size) return;
      lookup ??= lookUpLeader();
      // No call waits for this lookup, and it is repeated.
      lookup.catch(() => {});
      recheckWhileWaiting();
    }, RECHECK_MS).unref();
  }

  async function begin(signal: AbortSignal | undefined) {
    if (needsLookup) {
      lookup ??= lookUpLeader();
      await lookup;
    }
    if (current === undefined) throw new BerthError('Unavailable', `no ${role} service is answering`);
    const { channel, calls } = current;
    const call = createScope(signal);
    calls.add(call);
    recheckWhileWaiting();
    return {
      channel,
      signal: call.signal,
      /** The error to give the caller in place of `error`. */
      failure(error: unknown): unknown {
        if (call.signal.reason instanceof BerthError) return call.signal.reason;
        if (hasCode(error, 'Unavailable', 'DeadlineExceeded')) needsLookup = true;
        return error;
      },
      end(): void {
        calls.delete(call);
        call.abort('ended');
      },
    };
  }

  return {
    async unary(method, request, options) {
      const deadlineMs = performance.now() + (options.timeoutMs ?? CALL_TIMEOUT_MS);
      let sends = 0;
      async function attempt(): Promise<unknown> {
        const { channel, signal, failure, end } = await begin(options.signal);
        if (++sends > 1) options.onRepeat?.();
        try {
          const timeoutMs = deadlineMs - performance.now();
          return await channel.unary(method, request, { ...options, signal, timeoutMs });
        } catch (error) {
          throw failure(error);
        } finally {
          end();
        }
      }
      for (let failures = 1; ; failures++) {
        try {
          return await attempt();
        } catch (error) {
          if (sends > 1 && hasCode(error, 'Aborted')) throw outcomeUnknown(role);
          const waitMs = backoffMs(failures, RETRY);
          if (!hasCode(error, 'Unavailable') || performance.now() + 2 * waitMs > deadlineMs) throw error;
          await sleep(waitMs, closing.signal);
          if (closing.signal.aborted || options.signal?.aborted) throw error;
        }
      }
    },
    async *stream(method, request, options) {
      const { channel, signal, failure, end } = await begin(options.signal);
      try {
        yield* channel.stream(method, request, { ...options, signal });
      } catch (error) {
        throw failure(error);
      } finally {
        end();
      }
    },
    close() {
      closing.abort();
      clearTimeout(recheck);
      current?.channel.close();
    },
  };
}
