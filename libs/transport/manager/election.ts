import type { LeaseService } from '../../../gen/berth/v1/lease_service_pb.ts';
import { sleep } from '../../basics/async/wait.ts';
import { invalid, messageOf } from '../../basics/errors/berth-error.ts';
import type { Logger } from '../../basics/process/logger.ts';
import type { Client } from '../rpc/client.ts';

const LEASE_TTL_MS = 5_000;
const ATTEMPTS_PER_TTL = 5;
/** A leader stops this far into its lease, so that it has stopped before anyone else may start. */
const GIVE_UP_FRACTION = 0.8;

export type LeaseClient = Client<typeof LeaseService>;

export interface ElectionOptions {
  readonly leases: LeaseClient;
  /** Replicas that name the same lease compete for it. */
  readonly lease: string;
  readonly ttlMs?: number;
  /** See AcquireLeaseRequest.seat. */
  readonly seat?: string;
}

export interface Election {
  /** Resolves to the term once the lease is won, or to undefined when `signal` aborts. */
  win(signal: AbortSignal): Promise<bigint | undefined>;
  /** Renews the lease. Resolves when it is lost, cannot be renewed in time, or `signal` aborts. */
  hold(term: bigint, signal: AbortSignal): Promise<void>;
  release(term: bigint): Promise<void>;
  /** Whether another replica held the lease when last asked. */
  isTaken(): boolean;
  /** Why the last request for the lease got no answer. */
  problem(): string | undefined;
}

export function checkLeaseTtl(ttlMs: number): void {
  if (Number.isInteger(ttlMs) && ttlMs >= 100 && ttlMs <= 3_600_000) return;
  invalid(`a lease lasts from 100 ms to an hour, not ${ttlMs} ms`);
}

export function createElection(options: ElectionOptions, identity: string, log: Logger): Election {
  const { leases, lease, ttlMs = LEASE_TTL_MS } = options;
  // A replica's terms never overlap, so after losing one to an outage it need not wait for its own lease to lapse.
  const seat = options.seat || identity;
  const intervalMs = ttlMs / ATTEMPTS_PER_TTL;
  let campaigns = 0;
  let holder = identity;
  let renewedAtMs = 0;
  let taken = false;
  let problem: string | undefined;

  /** The term if the lease is ours, "taken" if it is another's, and "unknown" without an answer. */
  async function attempt(timeoutMs: number, signal: AbortSignal): Promise<bigint | 'taken' | 'unknown'> {
    const sentAtMs = performance.now();
    try {
      const answer = await leases.acquireLease({ lease, holder, ttlMs, seat }, { timeoutMs, signal });
      taken = !answer.acquired;
      problem = undefined;
      if (taken) return 'taken';
      renewedAtMs = sentAtMs;
      return answer.term;
    } catch (error) {
      if (signal.aborted) return 'unknown';
      taken = false;
      problem = `no answer about the lease: ${messageOf(error)}`;
      log.warn({ lease, reason: messageOf(error) }, 'no answer about the lease');
      return 'unknown';
    }
  }

  return {
    isTaken: () => taken,
    problem: () => problem,
    async win(signal) {
      // With a new holder name, winning again starts a new term even if the old lease still stands.
      holder = `${identity}/${++campaigns}`;
      while (!signal.aborted) {
        const outcome = await attempt(ttlMs * GIVE_UP_FRACTION, signal);
        if (typeof outcome === 'bigint') return outcome;
        await sleep(intervalMs, signal);
      }
      return undefined;
    },
    async hold(term, signal) {
      const remainingMs = (): number => renewedAtMs + ttlMs * GIVE_UP_FRACTION - performance.now();
      while (true) {
        await sleep(Math.min(intervalMs, remainingMs()), signal);
        if (signal.aborted) return;
        // A process that was paused gets one short try. If the term is unchanged, nobody else led meanwhile.
        const outcome = await attempt(Math.max(remainingMs(), intervalMs / 2), signal);
        if (outcome === term || (outcome === 'unknown' && remainingMs() > 0)) continue;
        return;
      }
    },
    async release(term) {
      try {
        await leases.releaseLease({ fence: { lease, term } }, { timeoutMs: intervalMs });
      } catch (error) {
        log.debug({ lease, reason: messageOf(error) }, 'lease not released; it will lapse');
      }
    },
  };
}
