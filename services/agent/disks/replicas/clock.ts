import { uptime } from 'node:os';
import { bootId } from '../../../../libs/basics/process/process-lock.ts';

/** The age of data when no clock can be trusted to tell it. No limit on a replica's age allows this much. */
export const UNKNOWN_AGE_MS = 365 * 86_400_000;
/** The kernel's uptime moves in steps of this much. */
const TICK_MS = 10;

/**
 * /proc/uptime, which the leases' watchdog reads too. It is monotonic, and unlike `performance.now` it counts suspend and
 * goes on across the agent's restarts.
 */
export const bootClockMs = (): number => Math.round(uptime() * 1000);

export const ageOf = (atMs: number): number => Math.min(UNKNOWN_AGE_MS, bootClockMs() - atMs + TICK_MS);

/** A moment on both clocks, to be saved. */
export interface ClockReading {
  readonly boot?: string;
  readonly bootMs: number;
  readonly wallMs: number;
}

export const readClocks = (): ClockReading => ({ boot: bootId(), bootMs: bootClockMs(), wallMs: Date.now() });

/** Errs towards too long. Only the wall clock spans a reboot, and it is not believed if it shows less than the uptime. */
export function elapsedMs(then: ClockReading, now: ClockReading): number {
  const wallMs = now.wallMs - then.wallMs;
  if (then.boot === now.boot && now.bootMs >= then.bootMs) return Math.max(now.bootMs - then.bootMs, wallMs);
  return wallMs >= now.bootMs ? wallMs : UNKNOWN_AGE_MS;
}
