import type { Container, Probe } from '../../../../gen/berth/v1/container_pb.ts';
import { sleep } from '../../../../libs/basics/async/wait.ts';
import type { ContainerState } from '../pod-state.ts';
import { perform, type Target } from './actions.ts';
import { verdictsOf } from './probes.ts';

/** A mistyped command has a process for a moment. Were that ready, an update would stop a good pod for it. */
const UNPROBED_READY_MS = 250;

export interface HealthWatch {
  readonly spec: Container;
  /** `started` and `ready` are kept true to the probes. An adopted run goes on from what was saved. */
  readonly state: ContainerState;
  readonly target: Target;
  readonly startedAtMs: number;
  readonly signal: AbortSignal;
  onChange(complaint: string | undefined): void;
}

/** Why a run must be killed. */
export interface Sentence {
  readonly message: string;
  readonly graceSeconds?: number;
}

/** Runs the postStart hook and the probes. Resolves when the run must be killed, or with nothing when `signal` aborts. */
export async function watchHealth(watch: HealthWatch): Promise<Sentence | undefined> {
  const { spec, state, target, startedAtMs, signal, onChange } = watch;
  const verdicts = (probe: Probe, eager: boolean) =>
    verdictsOf(probe, { target, startedAtMs, eager, lenient: probe !== spec.readinessProbe, signal });
  const sentence = (name: string, probe: Probe, failure: string | undefined): Sentence => ({
    message: `${name} probe failed: ${failure}`,
    graceSeconds: probe.terminationGracePeriodSeconds,
  });

  async function followReadiness(probe: Probe): Promise<void> {
    for await (const { passed, failure } of verdicts(probe, !state.ready)) {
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
    const hookFailure = postStart && (await perform(postStart, target, { signal }));
    if (hookFailure && !signal.aborted) return { message: `postStart hook failed: ${hookFailure}` };
    if (spec.startupProbe) {
      for await (const { passed, failure } of verdicts(spec.startupProbe, true)) {
        if (passed) break;
        return sentence('startup', spec.startupProbe, failure);
      }
    }
  }
  if (signal.aborted) return undefined;
  state.started = true;
  if (spec.readinessProbe) void followReadiness(spec.readinessProbe);
  else if (!state.ready) void readyIfItLasts();
  onChange(undefined);

  if (spec.livenessProbe) {
    for await (const { passed, failure } of verdicts(spec.livenessProbe, false)) {
      if (!passed) return sentence('liveness', spec.livenessProbe, failure);
    }
  }
  return undefined;
}
