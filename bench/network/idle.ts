import { sleep } from '../../libs/basics/async/wait.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { type Figure, repeat } from '../figures.ts';
import { supportMib } from '../footprint.ts';
import { cpuMsOf, residentMiB } from '../placement/usage.ts';
import { type Cluster, NAMESPACE } from './cluster.ts';

const SETTLE_MS = 10_000;
const SAMPLES = 15;

/** Watches the worker's `berth agent`. Memory is sampled all along, since the agent's periodic checks make garbage. */
export async function measureIdle({ client, worker }: Cluster, load: string, durationMs: number): Promise<Figure[]> {
  const pods = await client.list(kinds.Pod, { namespace: NAMESPACE });
  const workloads = new Set(pods.map(({ status }) => status?.containerStatuses[0]?.pid ?? 0));
  await sleep(SETTLE_MS);
  const [startMs, before] = [performance.now(), cpuMsOf(worker.pid)];
  const samples = await repeat(SAMPLES, async () => {
    await sleep(durationMs / SAMPLES);
    return { own: residentMiB(worker.pid), children: supportMib(worker.pid, workloads) };
  });
  const [elapsedMs, after] = [performance.now() - startMs, cpuMsOf(worker.pid)];
  const share = (part: 'own' | 'children'): number[] => [(100 * (after[part] - before[part])) / elapsedMs];
  return [
    { name: `Idle "berth agent", ${load}: resident`, unit: 'MiB', samples: samples.map(({ own }) => own) },
    { name: '  its child processes, less the pods', unit: 'MiB', samples: samples.map(({ children }) => children) },
    { name: '  its CPU', unit: '% of a core', samples: share('own') },
    { name: "  its child processes' CPU", unit: '% of a core', samples: share('children') },
  ];
}
