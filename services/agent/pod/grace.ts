import { createScope, TIMER_MAX_MS } from '../../../libs/basics/async/wait.ts';
import type { WantedPod } from './pod-state.ts';

const DEFAULT_GRACE_SECONDS = 30;

/** The time a stop may take. It can be cut short, never lengthened. */
export interface GracePeriod {
  limitTo(ms: number): void;
  remainingMs(): number;
  /** Aborts when none is left. */
  readonly over: AbortSignal;
  end(): void;
}

export function graceMsOf({ metadata, spec }: WantedPod): number {
  return (metadata.deletionGracePeriodSeconds ?? spec.terminationGracePeriodSeconds ?? DEFAULT_GRACE_SECONDS) * 1000;
}

/** It is also over once `signal` aborts. */
export function createGracePeriod(signal: AbortSignal): GracePeriod {
  const scope = createScope(signal);
  let endsAtMs = Number.POSITIVE_INFINITY;
  let timer: NodeJS.Timeout | undefined;
  const remainingMs = (): number => (scope.signal.aborted ? 0 : Math.max(0, endsAtMs - performance.now()));
  scope.signal.addEventListener('abort', () => clearTimeout(timer));
  return {
    limitTo(ms) {
      endsAtMs = Math.min(endsAtMs, performance.now() + ms);
      clearTimeout(timer);
      if (scope.signal.aborted) return;
      timer = setTimeout(() => scope.abort(), Math.min(remainingMs(), TIMER_MAX_MS));
    },
    remainingMs,
    over: scope.signal,
    end: () => scope.abort(),
  };
}
