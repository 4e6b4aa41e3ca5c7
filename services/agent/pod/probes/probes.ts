import type { Probe } from '../../../../gen/berth/v1/container_pb.ts';
import { sleep } from '../../../../libs/basics/async/wait.ts';
import { type ProbeTarget, runAction } from './actions.ts';

const EAGER_MIN_MS = 10;
/** A command costs a process or a call to the container engine, so it is tried less eagerly. */
const EAGER_COMMAND_MIN_MS = 100;
/** The wait between eager tries, as a share of the time so far. A pod that took 2 s is noticed within 200 ms more. */
const EAGER_FRACTION = 0.1;

export interface ProbeResult {
  readonly passed: boolean;
  /** Why the last try failed. */
  readonly failure: string | undefined;
}

interface ProbeOptions {
  readonly target: ProbeTarget;
  readonly startedAtMs: number;
  /** Until its first pass, try more often than the period says. Only failures a period apart count. */
  readonly eager: boolean;
  /** No failure counts in the first period, so a container has all of failureThreshold × periodSeconds. */
  readonly lenient: boolean;
  readonly signal: AbortSignal;
}

/** Yields whenever the probe has passed or failed as many times in a row as its thresholds ask. */
export async function* probeResults(
  probe: Probe,
  { target, startedAtMs, eager, lenient, signal }: ProbeOptions,
): AsyncIterable<ProbeResult> {
  const periodMs = (probe.periodSeconds || 10) * 1000;
  const timeoutMs = (probe.timeoutSeconds || 1) * 1000;
  const delayMs = probe.initialDelaySeconds * 1000;
  await sleep(Math.min(delayMs, startedAtMs + delayMs - Date.now()), signal);

  const firstTryMs = performance.now();
  let dueMs = firstTryMs + (lenient ? periodMs : 0);
  if (lenient && !eager) await sleep(periodMs, signal);
  let isEager = eager;
  let passes = 0;
  let failures = 0;
  while (!signal.aborted) {
    const triedAtMs = performance.now();
    const failure = await runAction(probe, target, { signal, timeoutMs });
    if (signal.aborted) return;
    if (failure === undefined || !isEager || triedAtMs >= dueMs) {
      dueMs = triedAtMs + periodMs;
      [passes, failures] = failure === undefined ? [passes + 1, 0] : [0, failures + 1];
    }
    if (passes >= (probe.successThreshold || 1)) yield { passed: true, failure };
    if (failures >= (probe.failureThreshold || 3)) yield { passed: false, failure };
    isEager &&= failure !== undefined;
    const nowMs = performance.now();
    const soonMs = Math.max(probe.exec ? EAGER_COMMAND_MIN_MS : EAGER_MIN_MS, (nowMs - firstTryMs) * EAGER_FRACTION);
    await sleep(Math.min(dueMs - nowMs, isEager ? soonMs : periodMs), signal);
  }
}
