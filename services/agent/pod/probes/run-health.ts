import type { Container, Probe } from '../../../../gen/berth/v1/container_pb.ts';
import { sleep } from '../../../../libs/basics/async/wait.ts';
import type { ContainerRecord } from '../pod-state.ts';
import { type ProbeTarget, runAction } from './actions.ts';

/**
 * A container with no probe is ready once it has lasted this long. A mistyped command runs for a moment, and if that
 * counted as ready, an update would stop a good pod for it.
 */
const UNPROBED_READY_MS = 250;
const EAGER_MIN_MS = 10;
/** A command costs a process or a call to the container engine, so it is tried less eagerly. */
const EAGER_COMMAND_MIN_MS = 100;
/** The wait between eager tries, as a share of the time so far. A pod that took 2 s is noticed within 200 ms more. */
const EAGER_FRACTION = 0.1;

export interface HealthWatch {
  readonly spec: Container;
  /** The probes update `started` and `ready`. An adopted run continues from the saved values. */
  readonly state: ContainerRecord;
  readonly target: ProbeTarget;
  readonly startedAtMs: number;
  readonly signal: AbortSignal;
  onChange(probeFailure: string | undefined): void;
}

/** Why a run must be killed. */
export interface KillReason {
  readonly message: string;
  readonly graceSeconds?: number;
}

interface ProbeResult {
  readonly passed: boolean;
  /** Why the last try failed. */
  readonly failure: string | undefined;
}

/**
 * Yields whenever the probe has passed or failed as many times in a row as its thresholds ask. Until its first pass, an
 * `eager` probe is tried more often than its period says, but only failures a period apart count.
 */
async function* probeResults(probe: Probe, watch: HealthWatch, eager: boolean): AsyncIterable<ProbeResult> {
  const { spec, target, startedAtMs, signal } = watch;
  // No failure kills in the first period, so a container has all of failureThreshold × periodSeconds.
  const lenient = probe !== spec.readinessProbe;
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

/** Runs the postStart hook and the probes. Resolves when the run must be killed, or with nothing when `signal` aborts. */
export async function watchHealth(watch: HealthWatch): Promise<KillReason | undefined> {
  const { spec, state, target, signal, onChange } = watch;
  const killReason = (name: string, probe: Probe, failure: string | undefined): KillReason => ({
    message: `${name} probe failed: ${failure}`,
    graceSeconds: probe.terminationGracePeriodSeconds,
  });

  async function followReadiness(probe: Probe): Promise<void> {
    for await (const { passed, failure } of probeResults(probe, watch, !state.ready)) {
      state.ready = passed;
      onChange(failure && `readiness probe failed: ${failure}`);
    }
  }

  async function readyIfItLasts(): Promise<void> {
    await sleep(UNPROBED_READY_MS, signal);
    if (signal.aborted) return;
    state.ready = true;
    onChange(undefined);
  }

  if (!state.started) {
    const { postStart } = spec.lifecycle ?? {};
    const hookFailure = postStart && (await runAction(postStart, target, { signal }));
    if (hookFailure && !signal.aborted) return { message: `postStart hook failed: ${hookFailure}` };
    if (spec.startupProbe) {
      for await (const { passed, failure } of probeResults(spec.startupProbe, watch, true)) {
        if (passed) break;
        return killReason('startup', spec.startupProbe, failure);
      }
    }
  }
  if (signal.aborted) return undefined;
  state.started = true;
  if (spec.readinessProbe) void followReadiness(spec.readinessProbe);
  else if (!state.ready) void readyIfItLasts();
  onChange(undefined);

  if (spec.livenessProbe) {
    for await (const { passed, failure } of probeResults(spec.livenessProbe, watch, false)) {
      if (!passed) return killReason('liveness', spec.livenessProbe, failure);
    }
  }
  return undefined;
}
