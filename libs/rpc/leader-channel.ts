import { fromBinary } from '@bufbuild/protobuf';
import { LeaderSchema } from '../../gen/berth/internal/v1/feed_pb.ts';
import { backoffMs, createScope, sleep } from '../async/wait.ts';
import type { Bus } from '../bus/bus.ts';
import { subjects } from '../bus/subjects.ts';
import { BerthError, hasCode } from '../errors/berth-error.ts';
import { CALL_TIMEOUT_MS, type Channel, createChannel } from './client.ts';
import { encode } from './wire.ts';

const LOOKUP_TIMEOUT_MS = 250;
const RETRY = { firstMs: 10, maxMs: 250 };

/** Tells callers where the role's leader listens, until `signal` aborts. */
export function announceLeader(
  bus: Bus,
  { role, address, term, signal }: { role: string; address: string; term: bigint; signal: AbortSignal },
): void {
  if (signal.aborted) return;
  const answer = encode(LeaderSchema, { address, term });
  const unsubscribe = bus.subscribe(subjects.leader(role), (message) => message.respond(answer));
  signal.addEventListener('abort', unsubscribe);
}

/**
 * A channel to whichever replica leads `role`. The address is kept until a call fails, so calls go on while the bus
 * is down. A unary call is retried across a change of leader until its deadline, so it must be safe to repeat.
 */
export function createLeaderChannel({ bus, role, token }: { bus: Bus; role: string; token: string }): Channel {
  const closing = createScope();
  let current: { address: string; channel: Channel } | undefined;
  let doubted = true;
  let lookup: Promise<void> | undefined;

  async function ask(): Promise<void> {
    try {
      const answer = await bus.request(subjects.leader(role), new Uint8Array(), { timeoutMs: LOOKUP_TIMEOUT_MS });
      const { address } = fromBinary(LeaderSchema, answer);
      doubted = false;
      if (address === current?.address || closing.signal.aborted) return;
      current?.channel.close();
      current = { address, channel: createChannel({ address, token }) };
    } catch (error) {
      // With no answer, the last known address is still the best guess.
      if (!hasCode(error, 'Unavailable', 'DeadlineExceeded')) throw error;
    } finally {
      lookup = undefined;
    }
  }

  async function locate(): Promise<Channel> {
    if (doubted) {
      lookup ??= ask();
      await lookup;
    }
    if (current === undefined) throw new BerthError('Unavailable', `no ${role} service is answering`);
    return current.channel;
  }

  function doubt(error: unknown): void {
    if (hasCode(error, 'Unavailable', 'DeadlineExceeded')) doubted = true;
  }

  return {
    async unary(method, request, options) {
      const deadlineMs = performance.now() + (options.timeoutMs ?? CALL_TIMEOUT_MS);
      for (let failures = 1; ; failures++) {
        try {
          const channel = await locate();
          return await channel.unary(method, request, { ...options, timeoutMs: deadlineMs - performance.now() });
        } catch (error) {
          doubt(error);
          const waitMs = backoffMs(failures, RETRY);
          if (!hasCode(error, 'Unavailable') || performance.now() + 2 * waitMs > deadlineMs) throw error;
          await sleep(waitMs, closing.signal);
          if (closing.signal.aborted || options.signal?.aborted) throw error;
        }
      }
    },
    async *stream(method, request, options) {
      try {
        yield* (await locate()).stream(method, request, options);
      } catch (error) {
        doubt(error);
        throw error;
      }
    },
    close() {
      closing.abort();
      current?.channel.close();
    },
  };
}
