import type { Container, Probe } from '../../../../gen/berth/v1/container_pb.ts';
import { sleep } from '../../../../libs/basics/async/wait.ts';
import type { ContainerRecord } from '../pod-state.ts';
import { type ProbeTarget, runAction } from './actions.ts';
import { probeResults } from './probes.ts';

/**
 * A container with no probe is ready once it has lasted this long. A mistyped command runs for a moment, and if that
 * counted as ready, an update would stop a good pod for it.
 */
const UNPROBED_READY_MS = 250;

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

/** Runs the postStart hook and the probes. Resolves when the run must be killed, or with nothing when `signal` aborts. */
export async function watchHealth(watch: HealthWatch): Promise<KillReason | undefined> {
  const { spec, state, target, startedAtMs, signal, onChange } = watch;
  const resultsOf = (probe: Probe, eager: boolean) =>
    probeResults(probe, { target, startedAtMs, eager, lenient: probe !== spec.readinessProbe, signal });
  const killReason = (name: string, probe: Probe, failure: string | undefined): KillReason => ({
    message: `${name} probe failed: ${failure}`,
    graceSeconds: probe.terminationGracePeriodSeconds,
  });

  async function followReadiness(probe: Probe): Promise<void> {
    for await (const { passed, failure } of resultsOf(probe, !state.ready)) {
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
      for await (const { passed, failure } of resultsOf(spec.startupProbe, true)) {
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
    for await (const { passed, failure } of resultsOf(spec.livenessProbe, false)) {
      if (!passed) return killReason('liveness', spec.livenessProbe, failure);
    }
  }
  return undefined;
}
