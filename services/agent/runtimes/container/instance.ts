import type Docker from 'dockerode';
import { backoffMs, createScope, settlesWithin, sleep } from '../../../../libs/basics/async/wait.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { type Exit, type Instance, KILLED, type Resources, type RunUsage } from '../runtime.ts';
import { limitsOf } from './container-config.ts';
import { dial, type Engine, inspect, reasonOf, sendSignal, waitFor } from './engine/engine.ts';
import { listeningPorts } from './network/listening-ports.ts';
import { attachTo, execIn } from './sessions.ts';

const RETRY = { firstMs: 50, maxMs: 2_000 };
const BEYOND_ANY_MEMORY = 2 ** 52;

function exitOf(found: Docker.ContainerInspectInfo | undefined): Exit {
  if (found === undefined) {
    const message = 'the container was removed from the engine';
    return { code: KILLED, reason: 'ContainerStatusUnknown', message, finishedAtMs: Date.now() };
  }
  const { ExitCode, OOMKilled, FinishedAt } = found.State;
  const finishedAtMs = Date.parse(FinishedAt) > 0 ? Date.parse(FinishedAt) : Date.now();
  return { code: ExitCode, reason: OOMKilled && ExitCode !== 0 ? 'OOMKilled' : undefined, finishedAtMs };
}

/**
 * Outwaits an engine that is away, since its containers may still run. Never resolves once the runtime closes. Given
 * `startedAtMs`, a container that has been started again since counts as ended.
 */
export async function waitForExit(engine: Engine, id: string, startedAtMs?: number): Promise<Exit> {
  for (let rounds = 1; !engine.closing.aborted; rounds++) {
    const scope = createScope(engine.closing);
    try {
      const found = await inspect(engine, id);
      if (!found?.State.Running && found?.State.Status !== 'stopping') return exitOf(found);
      if (startedAtMs !== undefined && Date.parse(found.State.StartedAt) !== startedAtMs) return exitOf(found);
      await waitFor(engine, id, scope.signal);
      // Looks again at once, but does not spin if the engine's wait disagrees with its own state.
      if (rounds > 1) await sleep(RETRY.firstMs, scope.signal);
    } catch {
      await sleep(backoffMs(rounds, RETRY), scope.signal);
    } finally {
      scope.abort();
    }
  }
  return new Promise(() => {});
}

async function resize(engine: Engine, id: string, resources: Resources): Promise<void> {
  const limits = limitsOf(resources);
  const { Memory, CpuShares, CpuQuota = 0 } = (await inspect(engine, id))?.HostConfig ?? {};
  // An engine that sets no limits may also be unable to change any.
  if (!Memory && !CpuShares && CpuQuota <= 0 && Object.values(resources).every((amount) => amount === 0)) return;
  if (engine.product === 'docker') {
    // To Docker, 0 means "leave it as it is".
    const lifted = Memory && limits.Memory === 0 ? { Memory: BEYOND_ANY_MEMORY, MemorySwap: BEYOND_ANY_MEMORY } : {};
    await engine.docker.getContainer(id).update({ ...limits, ...lifted });
    return;
  }
  // Before version 5.1, Podman has this call only in its own API.
  const cpu = { shares: limits.CpuShares, period: limits.CpuPeriod, quota: limits.CpuQuota };
  const memory = { limit: limits.Memory || -1, swap: limits.MemorySwap || -1 };
  await dial(engine, { path: `/v4.0.0/libpod/containers/${id}/update`, method: 'POST', options: { cpu, memory } });
}

async function usageOf({ docker }: Engine, id: string): Promise<RunUsage> {
  const { cpu_stats, memory_stats } = await docker.getContainer(id).stats({ stream: false, 'one-shot': true });
  // As in Kubernetes, file cache that the kernel can drop does not count.
  const droppable = memory_stats.stats?.total_inactive_file ?? memory_stats.stats?.inactive_file ?? 0;
  return {
    cpuMs: cpu_stats.cpu_usage.total_usage / 1e6,
    memoryBytes: Math.max(0, (memory_stats.usage ?? 0) - droppable),
  };
}

/** Podman's monitor of a container has the id in its cgroup too, as "libpod-conmon-ID", and must be spared. */
export const markOf = ({ product }: Engine, id: string): string =>
  `cgroup:${product === 'podman' ? 'libpod-' : ''}${id}`;

/** A container that has started, whether or not it still runs. */
export function watchContainer(engine: Engine, container: Docker.ContainerInspectInfo, address?: string): Instance {
  const id = container.Id;
  const exited = waitForExit(engine, id);
  const stopSignal = String((container.Config as { StopSignal?: string | number }).StopSignal || 'SIGTERM');
  let stopRequested = false;

  /** Goes on trying while the engine is away, since the caller takes the end of `stop` for the end of the run. */
  async function deliver(signal: string): Promise<void> {
    for (let failures = 1; !engine.closing.aborted; failures++) {
      try {
        return await sendSignal(engine, id, signal);
      } catch {
        if (await settlesWithin(backoffMs(failures, RETRY), exited)) return;
      }
    }
  }

  const exec: Instance['exec'] = (command, options) => execIn(engine, container, command, options);
  const hasOwnNetwork = container.HostConfig.NetworkMode !== 'host';
  return {
    id: `container://${id}`,
    pid: container.State.Pid,
    mark: markOf(engine, id),
    address,
    startedAtMs: Date.parse(container.State.StartedAt),
    exited,
    signal: (name) => sendSignal(engine, id, name),
    async stop(graceMs) {
      if (!stopRequested && graceMs > 0) void deliver(stopSignal);
      stopRequested = true;
      if (!(await settlesWithin(graceMs, exited))) await deliver('SIGKILL');
      await exited;
    },
    resize: (resources) =>
      resize(engine, id, resources).catch((cause) => {
        throw new BerthError('FailedPrecondition', `cannot resize the container: ${reasonOf(cause)}`, { cause });
      }),
    exec,
    attach: (options) => attachTo(engine, container, exited, options),
    usage: () => usageOf(engine, id),
    listeningPorts: hasOwnNetwork ? (signal) => listeningPorts(container, exec, signal) : undefined,
  };
}
