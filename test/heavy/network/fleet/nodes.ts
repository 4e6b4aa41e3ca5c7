import { existsSync } from 'node:fs';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { vi } from 'vitest';
import { birthOf } from '../../../../libs/basics/process/process-lock.ts';
import { type Engine, startEngine } from '../../containers/engine.ts';
import { ON_POD_NETWORK, run } from '../../containers/isolation.ts';
import { createNetwork, type Machine } from '../../fleet/machines.ts';

const SETTINGS = {
  ...ON_POD_NETWORK,
  BERTH_HEARTBEAT: '2s',
  // A starved server would lose its leases, and spend what time it gets on taking them back.
  BERTH_LEASE_TTL: '60s',
  // Volumes are plain folders, so that a run that is killed leaves no loop device.
  BERTH_VOLUME_IMAGES: 'off',
};

/** A machine that may have the pod network, with a container engine of its own. */
export interface Node extends Machine {
  readonly engine: Engine;
  /** The output of a shell script that runs on the machine. */
  sh(script: string): Promise<string>;
  /** Kills Berth, the engine and every container, and starts the engine again in a fresh network namespace. */
  reboot(): Promise<void>;
}

export interface Lan {
  /** Removed with the rest. */
  readonly folder: string;
  add(name: string): Promise<Node>;
  close(): Promise<void>;
}

/** A process may end while it is read. */
const readProcess = (pid: string, file: string) => readFile(`/proc/${pid}/${file}`, 'utf8').catch(() => '');

async function withDescendants(pid: string): Promise<string[]> {
  const children = await run(['sh', '-c', 'cat /proc/$0/task/*/children 2>/dev/null || true', pid]);
  return [pid, ...(await Promise.all(children.split(/\s+/).filter(Boolean).map(withDescendants))).flat()];
}

/** Containers descend from their monitors, which are in the machine's namespace. */
async function killProcessesOf({ namespace }: Machine): Promise<void> {
  const pids = new Set<number>();
  for (const pid of (await run(['ip', 'netns', 'pids', namespace])).split('\n').filter(Boolean)) {
    // It holds no container, and `Engine.restart` would not start it again.
    if ((await readProcess(pid, 'comm')) === 'containerd\n') continue;
    for (const each of await withDescendants(pid)) pids.add(Number(each));
  }
  await run(['sh', '-c', 'kill -KILL "$@" 2>/dev/null || true', 'sh', ...[...pids].map(String)]);
  await vi.waitUntil(() => ![...pids].some((pid) => birthOf(pid)), { timeout: 60_000 });
}

/** Agents forward what is not the cluster's to their own loopback, where nothing answers, and never to a real resolver. */
async function replaceResolvers(): Promise<void> {
  const file = '/run/resolv.conf';
  await writeFile(file, 'nameserver 127.0.0.1\n');
  if (existsSync('/etc/resolv.conf')) await run(['mount', '--bind', file, '/etc/resolv.conf']);
}

/** Machines at 10.78.`subnet`.x. Only for a suite under `run_isolated`. */
export async function createLan(subnet: number): Promise<Lan> {
  const folder = await mkdtemp(join(tmpdir(), 'berth-lan-'));
  await replaceResolvers();
  const network = await createNetwork(subnet);
  const engines: Engine[] = [];

  async function add(name: string): Promise<Node> {
    const machine = await network.add(name);
    const engine = await startEngine(machine.enter);
    engines.push(engine);
    machine.configure({ ...SETTINGS, BERTH_CONTAINER_ENGINE: engine.socket });

    async function reboot(): Promise<void> {
      await machine.running().stop('SIGKILL');
      await engine.restart(async () => {
        await killProcessesOf(machine);
        await machine.resetNetwork();
        // Podman knows of a reboot by the loss of this file.
        await rm(join(dirname(engine.socket), 'tmp', 'alive'), { force: true });
      });
    }
    return { ...machine, engine, reboot, sh: (script) => run([...machine.enter, 'sh', '-ec', script]) };
  }

  return {
    folder,
    add,
    async close() {
      await network.close();
      await Promise.all(engines.map((engine) => engine.close()));
      await rm(folder, { recursive: true, force: true });
    },
  };
}
