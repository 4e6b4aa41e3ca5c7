// The trials without a system to compare with: what a large cluster costs, and how quickly it responds.
import assert from 'node:assert/strict';
import { BatchSchema } from '../../gen/berth/internal/v1/feed_pb.ts';
import { sleep } from '../../libs/basics/async/wait.ts';
import { fromBinary } from '../../libs/basics/codec/codec.ts';
import { hasCode } from '../../libs/basics/errors/berth-error.ts';
import { subjects } from '../../libs/transport/bus/subjects.ts';
import { LEASES } from '../../libs/transport/store/operations.ts';
import { startProcess } from '../../test/support/processes.ts';
import { percentile, repeat } from '../figures.ts';
import type { Rig } from '../rig.ts';
import { type Berth, startBerth } from './berth.ts';
import { type PodGroup, SCENARIOS, singlePod, unschedulablePods } from './scenarios.ts';
import { place, SETTLE_MS, type TrialResults, timeBinds } from './system.ts';
import { cpuSince, DRIVER, listChildren, memoryMiB, readUsage } from './usage.ts';
import { verify } from './verify.ts';

const IDLE_MS = 20_000;
const QUIET_MS = 2_000;
const SINGLE_PODS = 300;
/** The services that must have a leader for a workload's pod to be bound. */
const LEADERS = ['scheduler-offer', 'pod-source', 'controller', 'storage'];

/** Counts the changes to anything but leases. */
function countWrites({ bus }: Berth): () => number {
  let writes = 0;
  bus.subscribe(subjects.changes('*'), ({ subject, data }) => {
    const { previous, revision } = fromBinary(BatchSchema, data);
    if (revision !== previous && subject !== subjects.changes(LEASES)) writes++;
  });
  return () => writes;
}

/** Until the nodes have reported on their pods, and the controllers on their workloads. */
async function awaitQuiet(writes: () => number): Promise<void> {
  for (let seen = -1; seen !== writes(); await sleep(QUIET_MS)) seen = writes();
}

export async function idle(rig: Rig, scale: number): Promise<TrialResults> {
  const writes = countWrites(await startBerth(rig, SCENARIOS.plain(scale)));
  await sleep(SETTLE_MS);
  await awaitQuiet(writes);
  const [usageBefore, writesBefore] = [readUsage(), writes()];
  await sleep(IDLE_MS);
  const used = Object.entries(cpuSince(usageBefore)).filter(([name]) => name !== DRIVER);
  return {
    writes: writes() - writesBefore,
    corePercent: (used.reduce((sum, [, ms]) => sum + ms, 0) / IDLE_MS) * 100,
    memoryMiB: memoryMiB(),
    ...Object.fromEntries(used.map(([name, ms]) => [`cpuMs ${name}`, ms])),
  };
}

export async function besideUnschedulable(rig: Rig, scale: number): Promise<TrialResults> {
  const scenario = SCENARIOS.plain(scale);
  const berth = await startBerth(rig, scenario);
  await timeBinds(berth, unschedulablePods(scale), true);
  return place(berth, scenario);
}

/** There is no standby, so the time includes the successor's start and its reading of the whole store. */
async function replaceLeader({ env, teardown }: Rig, berth: Berth, service: string, probe: PodGroup): Promise<number> {
  const leader = listChildren().find(({ name }) => name === service);
  assert(leader, `${service} is not running`);
  const startMs = performance.now();
  process.kill(leader.pid, 'SIGKILL');
  const successor = startProcess(process.execPath, leader.args, env);
  teardown.add({ close: async () => void (await successor.stop('SIGKILL')) });
  const submit = (groups: readonly PodGroup[]): Promise<void> =>
    berth.submit(groups).catch((error) => {
      if (!hasCode(error, 'Unavailable', 'DeadlineExceeded')) throw error;
      return sleep(100).then(() => submit(groups));
    });
  await timeBinds({ ...berth, submit }, [probe]);
  return (berth.progress.lastBindAtMs - startMs) / 1000;
}

export async function tenfold(rig: Rig, scale: number): Promise<TrialResults> {
  const scenario = SCENARIOS.tenfold(scale);
  const berth = await startBerth(rig, scenario);
  const writes = countWrites(berth);
  const results = await place(berth, scenario);
  await awaitQuiet(writes);
  results.memoryMiB = Math.max(results.memoryMiB ?? 0, memoryMiB());

  const added: PodGroup[] = [];
  const add = (extra: Partial<PodGroup> = {}): PodGroup => {
    const group = { ...singlePod(`added${added.length}`), ...extra };
    added.push(group);
    return group;
  };
  const latencies = await repeat(SINGLE_PODS, () => timeBinds(berth, [add()]));
  results.onePodMedianMs = percentile(latencies, 50);
  results.onePodP99Ms = percentile(latencies, 99);

  for (const service of LEADERS) {
    results[`resumeSeconds ${service}`] = await replaceLeader(rig, berth, service, add({ replicas: 1 }));
    await awaitQuiet(writes);
  }
  results.resumeSeconds = Math.max(...LEADERS.map((service) => results[`resumeSeconds ${service}`] ?? 0));
  verify({ ...scenario, groups: [...scenario.groups, ...added] }, await berth.placements());
  return results;
}
