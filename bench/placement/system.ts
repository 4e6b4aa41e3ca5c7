import assert from 'node:assert/strict';
import { sleep } from '../../libs/basics/async/wait.ts';
import { countPods, type PodGroup, type Scenario } from './scenarios.ts';
import { cpuSince, memoryMiB, readUsage } from './usage.ts';
import { type BoundPod, verify } from './verify.ts';

const STALL_MAX_MS = 120_000;
/** One whole round of Berth's heartbeats, so that the clock starts on an idle fleet. */
export const SETTLE_MS = 5_000;

/** A running control plane that has its nodes. */
export interface SystemUnderTest {
  submit(groups: readonly PodGroup[]): Promise<void>;
  readonly progress: BindProgress;
  placements(): Promise<BoundPod[]>;
}

/** Counts the binds that a system is known to have stored. */
export class BindProgress {
  bound = 0;
  lastBindAtMs = 0;
  /** Pods that are bound, or have been told why not. */
  readonly answered = new Set<string>();

  noteBinds(count: number): void {
    this.bound += count;
    if (count > 0) this.lastBindAtMs = performance.now();
  }

  /** Times come from `lastBindAtMs`, so the polling adds nothing to them. */
  async reach(read: () => number, wanted: number): Promise<void> {
    for (let seen = read(), seenAtMs = performance.now(); seen < wanted; await sleep(10)) {
      if (read() > seen) [seen, seenAtMs] = [read(), performance.now()];
      assert(performance.now() - seenAtMs < STALL_MAX_MS, `stalled at ${seen} of ${wanted} pods`);
    }
  }
}

/** Milliseconds from the first request until the last bind is durable. */
export async function timeBinds(
  { submit, progress }: SystemUnderTest,
  groups: readonly PodGroup[],
  overfull = false,
): Promise<number> {
  const read = (): number => (overfull ? progress.answered.size : progress.bound);
  const wanted = read() + countPods(groups);
  const startMs = performance.now();
  await Promise.all([submit(groups), progress.reach(read, wanted)]);
  return progress.lastBindAtMs - startMs;
}

/** A trial's figures, by name. */
export type TrialResults = Record<string, number>;

/** Places the whole scenario, and verifies the result. */
export async function place(system: SystemUnderTest, scenario: Scenario): Promise<TrialResults> {
  await sleep(SETTLE_MS);
  const before = readUsage();
  const tookMs = await timeBinds(system, scenario.groups, scenario.overfull);
  const cpu = Object.entries(cpuSince(before)).map(([name, ms]) => [`cpuMs ${name}`, ms]);
  const memory = memoryMiB();

  const placements = await system.placements();
  verify(scenario, placements);
  assert.equal(system.progress.bound, placements.length, 'binds seen and pods bound differ');
  return {
    perSecond: (placements.length * 1000) / tookMs,
    placed: placements.length,
    nodesUsed: new Set(placements.map(({ node }) => node)).size,
    memoryMiB: memory,
    ...Object.fromEntries(cpu),
  };
}
