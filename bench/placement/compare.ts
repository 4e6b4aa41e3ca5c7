import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { show } from '../figures.ts';
import { usePeer } from '../peers.ts';
import type { TrialResults } from './system.ts';
import type { Runs } from './targets.ts';
import { TRIALS, type TrialName, type TrialOptions } from './trials.ts';

export interface CompareOptions extends TrialOptions {
  readonly runs: number;
  /** Names of scenarios or systems, or "scenario/system". Empty means all. */
  readonly only: readonly string[];
}

function chooseTrials({ only, openb }: CompareOptions): TrialName[] {
  const all = Object.keys(TRIALS) as TrialName[];
  const isCalled = (name: TrialName, word: string): boolean => [name, ...name.split('/')].includes(word);
  const unknown = only.find((word) => !all.some((name) => isCalled(name, word)));
  if (unknown !== undefined) throw new Error(`--only: no trial is called ${unknown}; they are ${all.join(', ')}`);
  let chosen = all.filter((name) => only.length === 0 || only.some((word) => isCalled(name, word)));
  if (openb === undefined && chosen.some((name) => name.startsWith('openb'))) {
    console.error('SKIPPING the production trace: name its folder with --openb.');
    chosen = chosen.filter((name) => !name.startsWith('openb'));
  }
  for (const peer of ['kubernetes', 'nomad'] as const) {
    const others = chosen.filter((name) => !isCalled(name, peer));
    if (others.length < chosen.length && !usePeer(peer)) chosen = others;
  }
  return chosen;
}

/** Each round runs every trial once, so that a slow period of the machine affects all systems alike. */
export function compare(options: CompareOptions): Runs {
  const script = fileURLToPath(new URL('run-trial.js', import.meta.url));
  const trials = chooseTrials(options);
  const runs: Runs = {};
  for (let round = 1; round <= options.runs; round++) {
    for (const name of trials) {
      const args = [script, name, JSON.stringify(options)];
      const { status, stdout } = spawnSync(process.execPath, args, { stdio: ['ignore', 'pipe', 'inherit'] });
      if (status !== 0) throw new Error(`the trial ${name} failed`);
      const results: TrialResults = JSON.parse(stdout.toString());
      runs[name] = [...(runs[name] ?? []), results];
      const figures = Object.entries(results).map(([figure, value]) => `${figure} ${show(value)}`);
      console.error(`Run ${round}, ${name}: ${figures.join(', ')}`);
    }
  }
  return runs;
}
