import { mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Command, InvalidArgumentError, Option } from 'commander';
import { sleep } from '../libs/basics/async/wait.ts';
import { messageOf } from '../libs/basics/errors/berth-error.ts';
import { packagePath } from '../libs/basics/process/package-path.ts';
import { findOnPath, unpackProgram } from '../test/support/programs.ts';
import { PROMISES, type PromiseName } from './checks/promises.ts';
import { readHistory } from './history.ts';
import { PROTECTIONS } from './protections.ts';
import { historyFile } from './recorder.ts';
import { checkPromises, formatReport, type PromiseResult } from './report.ts';
import { isIsolated, rerunIsolated } from './rig/isolation.ts';
import { patchCopy } from './rig/patch.ts';
import { describeFault, planRounds, planVolumeFaults } from './schedule.ts';

interface Flags {
  readonly seed: number;
  readonly faults: number;
  readonly overlap: number;
  readonly lease: number;
  readonly placementBound: number;
  readonly without?: string;
  readonly aimAt?: string;
  readonly plan?: boolean;
  readonly judge?: string;
}

function wholeNumber(least: number, most: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
    throw new InvalidArgumentError(`Expected a whole number from ${least} to ${most}.`);
  };
}

const protectionOption = (flag: string, description: string): Option =>
  new Option(`${flag} <protection>`, description).choices(Object.keys(PROTECTIONS)).conflicts(['faults', 'overlap']);

const flags = new Command('npm run chaos --')
  .description('Runs a real cluster under load and faults, and checks what it promises. See docs/reliability.md.')
  .option('--seed <n>', 'fixes the schedule of faults', wholeNumber(0, 2 ** 32), 1)
  .option('--faults <n>', 'how many faults', wholeNumber(1, 10_000), 60)
  .option('--overlap <n>', 'most faults at a time', wholeNumber(1, 10), 4)
  .option('--lease <seconds>', "the services' --lease-ttl", wholeNumber(1, 30), 2)
  .option('--placement-bound <seconds>', 'time allowed from a fault until a new pod runs', wholeNumber(1, 90), 10)
  .addOption(protectionOption('--without', 'switch a protection off, and aim the faults at it'))
  .addOption(protectionOption('--aim-at', 'the same faults, with the protection on').conflicts('without'))
  .option('--plan', 'print the schedule, and run nothing')
  .option('--judge <file>', 'judge a recorded history, and run nothing')
  .parse()
  .opts<Flags>();

const without = PROTECTIONS[flags.without ?? ''];
const aimedAt = without ?? PROTECTIONS[flags.aimAt ?? ''];
const rounds = aimedAt?.rounds ?? planRounds(flags.seed, { count: flags.faults, overlap: flags.overlap });
const volumeFaults = aimedAt ? (aimedAt.volumeFaults ?? []) : planVolumeFaults(flags.seed, rounds.length);

/** The first call installs any missing program, which is impossible from inside the network namespace. */
const findServers = () => ({
  etcd: findOnPath('etcd') ?? unpackProgram('etcd-server', 'usr/bin/etcd'),
  nats: findOnPath('nats-server') ?? unpackProgram('nats-server', 'usr/sbin/nats-server'),
});

function isAsExpected(results: readonly PromiseResult[]): boolean {
  if (without) return results.some(({ promise, result }) => promise === without.keeps && result === 'BROKEN');
  // Aimed faults leave other promises untested.
  return results.every(
    ({ promise, result }) => result === 'held' || (result === 'UNTESTED' && (aimedAt?.keeps ?? promise) !== promise),
  );
}

function report(file: string): number {
  const history = readHistory(file);
  const results = checkPromises(history);
  const passed = isAsExpected(results);
  const expectation = without ? `: without ${flags.without}, "${without.keeps}" must be broken` : '';
  console.log(`${formatReport(history, results)}\n\n${passed ? 'Passed' : 'FAILED'}${expectation}. History: ${file}`);
  return passed ? 0 : 1;
}

async function untilBroken(promise: PromiseName, file: string): Promise<void> {
  while (PROMISES[promise](readHistory(file)).violations.length === 0) await sleep(1_000);
}

async function run(): Promise<number> {
  const folder = mkdtempSync(join(tmpdir(), 'berth-chaos-'));
  const berth = without ? patchCopy(join(folder, 'patched'), without.patches) : packagePath('bin', 'berth.js');
  const { runChaos } = await import('./run.ts');
  const file = historyFile(folder);
  await runChaos({
    folder,
    rounds,
    volumeFaults,
    seed: flags.seed,
    programs: { berth, ...findServers() },
    leaseMs: flags.lease * 1000,
    placementBoundMs: flags.placementBound * 1000,
    // Without a protection the cluster may never recover, and there is no more to learn once the promise is broken.
    until: without && (() => untilBroken(without.keeps, file)),
  });
  return report(file);
}

async function main(): Promise<number> {
  if (flags.judge !== undefined) return report(flags.judge);
  if (flags.plan) {
    for (const round of rounds) console.log(round.map(describeFault).join(', '));
    if (volumeFaults.length > 0) console.log(`Meanwhile, to the replicated volume: ${volumeFaults.join(', ')}`);
    return 0;
  }
  if (isIsolated()) return run();
  findServers();
  return rerunIsolated();
}

process.exit(
  await main().catch((error) => {
    console.error(`error: ${messageOf(error)}`);
    return 2;
  }),
);
