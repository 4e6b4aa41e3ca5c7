import { backoffMs, createScope, sleep, TIMER_MAX_MS, untilAborted } from '../../../../libs/basics/async/wait.ts';
import { portAddressOf } from '../network/addresses.ts';
import type { PodContext } from '../pod-context.ts';
import type { WantedPod } from '../pod-state.ts';
import type { ContainerView } from '../pod-status.ts';
import { isListening, probeTargetOf, runAction } from '../probes/actions.ts';

const DEFAULT_GRACE_SECONDS = 30;
const STOP_RETRY = { firstMs: 100, maxMs: 5_000 };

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

async function servesPorts({ state, node }: PodContext): Promise<boolean> {
  const ports = [...(state.ports?.values() ?? [])].flat();
  if (ports.some(({ containerPort }) => containerPort > 0)) return true;
  // What is left are host processes that declare no port, and for those any number means their PORT.
  const addresses = [...(state.ports?.keys() ?? [])].flatMap(
    (name) => portAddressOf(state, node.address, 0, { name }) ?? [],
  );
  const listening = await Promise.all(addresses.map(({ host, port }) => isListening(host, port)));
  return listening.includes(true);
}

/**
 * Gives routers time to take out a pod that has just been reported not ready. It waits at most half of the grace
 * period, so that the container has the rest.
 */
export async function drainTraffic(pod: PodContext, graceMs: number, signal: AbortSignal): Promise<void> {
  if (await servesPorts(pod)) await sleep(Math.min(pod.node.settings.stopDelay, graceMs / 2), signal);
}

/** Runs the preStop hook, then has the runtime stop the container's current run. It does not wait for the exit. */
export async function terminate(pod: PodContext, container: ContainerView, grace: GracePeriod): Promise<void> {
  const { log, node } = pod;
  const { instance, spec } = container;
  if (instance === undefined) return;
  const { preStop } = spec.lifecycle ?? {};
  const hook = createScope(grace.over);
  void instance.exited.then(() => hook.abort());
  const target = probeTargetOf(instance, { state: pod.state, container: spec.name, host: node.address });
  const failure = preStop && (await runAction(preStop, target, { signal: hook.signal }));
  if (failure && !hook.signal.aborted) log.warn({ container: spec.name, cause: failure }, 'preStop hook failed');

  const stop = async (): Promise<void> => {
    for (let failures = 1; container.instance === instance && !node.signal.aborted; failures++) {
      try {
        return await instance.stop(grace.remainingMs());
      } catch (err) {
        log.warn({ err, container: spec.name }, 'cannot stop a container');
        await sleep(backoffMs(failures, STOP_RETRY), node.signal);
      }
    }
  };
  void stop();
  // The grace period may be cut short after the runtime was told its length.
  void untilAborted(grace.over).then(stop);
}
