import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { inParallel } from '../../libs/basics/async/in-parallel.ts';
import { sleep } from '../../libs/basics/async/wait.ts';
import { freePort } from '../../test/support/ports.ts';
import { startProcess } from '../../test/support/processes.ts';
import type { Rig } from '../rig.ts';
import { registerNodes } from './nomad-rpc.ts';
import { countPods, type PodGroup, type Scenario } from './scenarios.ts';
import { BindProgress, type SystemUnderTest } from './system.ts';

const HOST = '127.0.0.1';
const POLL_MS = 100;
const CALLS_AT_ONCE = 32;

interface JobStub {
  readonly JobSummary: { readonly Summary: { readonly main: { readonly Starting: number } } };
}

interface Allocation {
  readonly JobID: string;
  readonly Name: string;
  readonly NodeName: string;
}

function serverConfig(folder: string, ports: Record<string, number>): object {
  return {
    data_dir: folder,
    bind_addr: HOST,
    ports,
    advertise: Object.fromEntries(Object.entries(ports).map(([name, port]) => [name, `${HOST}:${port}`])),
    // The nodes send no heartbeats, which spares Nomad work that Berth does.
    server: { enabled: true, bootstrap_expect: 1, heartbeat_grace: '1h' },
    // Nomad must make no outside connections.
    disable_update_check: true,
    consul: { auto_advertise: false, server_auto_join: false, client_auto_join: false },
  };
}

/** A batch job is Nomad's quickest kind: it ranks only two nodes for each allocation. */
function jobOf({ name, replicas = 1, cpu, memory }: PodGroup): object {
  const task = { Name: 'main', Driver: 'exec', Config: { command: 'app' }, Resources: { CPU: cpu, MemoryMB: memory } };
  return { ID: name, Name: name, Type: 'batch', TaskGroups: [{ Name: 'main', Count: replicas, Tasks: [task] }] };
}

/** One server, with its Raft log on disk. */
export async function startNomad({ home, teardown }: Rig, { nodes }: Scenario): Promise<SystemUnderTest> {
  const ports = { http: await freePort(), rpc: await freePort(), serf: await freePort() };
  const config = join(home, 'nomad.json');
  await writeFile(config, JSON.stringify(serverConfig(join(home, 'nomad'), ports)));
  const server = startProcess('nomad', ['agent', '-config', config]);
  teardown.add({ close: async () => void (await server.stop('SIGKILL')) });
  // The keyring signs the nodes' identities.
  await server.waitFor(/initialized keyring/);
  await registerNodes(ports.rpc, nodes);

  async function call<Answer>(path: string, body?: object): Promise<Answer> {
    const url = `http://${HOST}:${ports.http}/v1/${path}`;
    const response = await fetch(url, body && { method: 'POST', body: JSON.stringify(body) });
    if (!response.ok) throw new Error(`Nomad answered ${response.status}: ${await response.text()}`);
    return (await response.json()) as Answer;
  }

  const progress = new BindProgress();
  return {
    progress,
    async submit(groups) {
      const wanted = progress.bound + countPods(groups);
      await inParallel(groups, { limit: CALLS_AT_ONCE }, (group) => call('jobs', { Job: jobOf(group) }));
      for (; progress.bound < wanted; await sleep(POLL_MS)) {
        const counts = (await call<JobStub[]>('jobs')).map(({ JobSummary }) => JobSummary.Summary.main.Starting);
        progress.noteBinds(counts.reduce((sum, count) => sum + count, 0) - progress.bound);
      }
    },
    async placements() {
      const allocations = await call<Allocation[]>('allocations?task_states=false');
      return allocations.map(({ JobID, Name, NodeName }) => ({ pod: `${JobID}-${Name}`, node: NodeName }));
    },
  };
}
