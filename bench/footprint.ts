import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { create } from '@bufbuild/protobuf';
import { sleep } from '../libs/basics/async/wait.ts';
import { type BerthClient, connect } from '../libs/client/berth/client.ts';
import { kinds } from '../libs/model/resources/kinds.ts';
import { deployEmbedded, deploySeparately } from '../test/support/deployments.ts';
import { type Figure, repeat } from './figures.ts';
import { type Rig, withRig } from './rig.ts';

const IDLE_MS = 10_000;
const PODS = 40;
/** Lets one start finish before the next is timed. */
const PAUSE_MS = 100;

interface ProcessInfo {
  readonly pid: number;
  readonly parent: number;
  readonly residentMib: number;
}

function listProcesses(): ProcessInfo[] {
  const lines = execFileSync('ps', ['-A', '-o', 'pid=', '-o', 'ppid=', '-o', 'rss='], { encoding: 'utf8' })
    .trim()
    .split('\n');
  return lines.map((line) => {
    const [pid = 0, parent = 0, residentKib = 0] = line.trim().split(/\s+/).map(Number);
    return { pid, parent, residentMib: residentKib / 1024 };
  });
}

const residentMib = (pid: number): number =>
  listProcesses().find((each) => each.pid === pid)?.residentMib ?? Number.NaN;

function proportionalMib({ pid, residentMib: whole }: ProcessInfo): number {
  try {
    return Number(/^Pss:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/smaps_rollup`, 'utf8'))?.[1] ?? 0) / 1024;
  } catch {
    // The system has no such file, or the process has just ended.
    return whole;
  }
}

/** The memory of the agent's descendants, less the pods' own programs. Shared pages count once, if /proc tells. */
export function supportMib(agent: number, workloads: ReadonlySet<number>): number {
  const all = listProcesses();
  const below = (parent: number): ProcessInfo[] =>
    all
      .filter((each) => each.parent === parent && !workloads.has(each.pid))
      .flatMap((each) => [each, ...below(each.pid)]);
  return below(agent).reduce((sum, each) => sum + proportionalMib(each), 0);
}

/** From the apply call until the stored status says that the process runs. */
async function runPod(client: BerthClient, name: string): Promise<{ ms: number; pid: number }> {
  const spec = { containers: [{ name: 'main', command: ['sleep', '600'] }] };
  let startMs = 0;
  for await (const { changes, synced } of client.watch(kinds.Pod, { name })) {
    if (synced) {
      await sleep(PAUSE_MS);
      startMs = performance.now();
      await client.apply([create(kinds.Pod.schema, { metadata: { name }, spec })]);
    }
    const pid = changes[0]?.object.status?.containerStatuses[0]?.pid;
    if (pid) return { ms: performance.now() - startMs, pid };
  }
  throw new Error(`the watch on ${name} ended`);
}

async function runPods({ home }: Rig): Promise<{ ms: number; pid: number }[]> {
  const client = await connect({ home });
  let count = 0;
  return repeat(PODS, () => runPod(client, `pod-${++count}`)).finally(client.close);
}

async function upAlone(rig: Rig): Promise<{ readyMs: number; idleMib: number; startsMs: number[] }> {
  const startMs = performance.now();
  const up = rig.teardown.add(await deployEmbedded({ env: rig.env, nodes: 1, simulatedNodes: 0 }));
  const readyMs = performance.now() - startMs;
  await sleep(IDLE_MS);
  return { readyMs, idleMib: residentMib(up.pidOf('up')), startsMs: (await runPods(rig)).map(({ ms }) => ms) };
}

async function agentAlone(rig: Rig): Promise<{ idleMib: number; podMib: number }> {
  const agent = rig.teardown.add(await deploySeparately({ env: rig.env, nodes: 1, simulatedNodes: 0 })).pidOf('agent');
  await sleep(IDLE_MS);
  const idleMib = residentMib(agent);
  const workloads = new Set((await runPods(rig)).map(({ pid }) => pid));
  return { idleMib, podMib: (residentMib(agent) - idleMib + supportMib(agent, workloads)) / PODS };
}

export async function* measure(runs: number): AsyncIterable<Figure> {
  const ups = await repeat(runs, () => withRig(upAlone));
  yield { name: 'First "berth up", until ready', unit: 'ms', samples: ups.map(({ readyMs }) => readyMs) };
  yield { name: 'Idle "berth up", resident', unit: 'MiB', samples: ups.map(({ idleMib }) => idleMib) };
  yield { name: 'Apply to running process', unit: 'ms', samples: ups.flatMap(({ startsMs }) => startsMs) };
  const agents = await repeat(runs, () => withRig(agentAlone));
  yield { name: 'Idle agent in its own process, resident', unit: 'MiB', samples: agents.map(({ idleMib }) => idleMib) };
  yield {
    name: 'Added for each pod, beside its own program',
    unit: 'MiB',
    samples: agents.map(({ podMib }) => podMib),
  };
}
