import type { Rig } from '../rig.ts';
import { startBerth } from './berth.ts';
import { decide } from './decisions.ts';
import { startKubernetesWith } from './kubernetes.ts';
import { startNomad } from './nomad.ts';
import { readOpenb } from './openb.ts';
import { besideUnschedulable, idle, tenfold } from './scale.ts';
import { type PackingStrategy, SCENARIOS, type Scenario } from './scenarios.ts';
import { place, type SystemUnderTest, type TrialResults } from './system.ts';

export interface TrialOptions {
  /** The share of the full size to run. */
  readonly scale: number;
  /** The folder of the production trace. */
  readonly openb?: string;
}

type Trial = (rig: Rig, options: TrialOptions) => Promise<TrialResults>;
type Start = (rig: Rig, scenario: Scenario, options: { strategy?: PackingStrategy }) => Promise<SystemUnderTest>;

const startEmbedded: Start = (rig, scenario) => startBerth(rig, scenario, { embedded: true });

function placing(name: keyof typeof SCENARIOS, start: Start): Trial {
  return async (rig, { scale }) => {
    const scenario = SCENARIOS[name](scale);
    return place(await start(rig, scenario, {}), scenario);
  };
}

function packing(strategy: PackingStrategy, start: Start): Trial {
  return async (rig, { scale, openb = '' }) => {
    const scenario = await readOpenb(openb, scale);
    return place(await start(rig, scenario, { strategy }), scenario);
  };
}

/** By "scenario/system". */
export const TRIALS = {
  'plain/berth': placing('plain', startBerth),
  'plain/embedded': placing('plain', startEmbedded),
  'plain/decisions': async (_rig, { scale }) => decide(SCENARIOS.plain(scale)),
  'plain/kubernetes': placing('plain', startKubernetesWith),
  'plain/nomad': placing('plain', startNomad),
  'singles/berth': placing('singles', startBerth),
  'singles/kubernetes': placing('singles', startKubernetesWith),
  'apart/berth': placing('apart', startBerth),
  'apart/kubernetes': placing('apart', startKubernetesWith),
  'claims/berth': placing('claims', startBerth),
  'openb/berth': packing('spread', startBerth),
  'openb/kubernetes': packing('spread', startKubernetesWith),
  'openb-binpack/berth': packing('binpack', startBerth),
  'openb-binpack/kubernetes': packing('binpack', startKubernetesWith),
  'tenfold/berth': (rig, { scale }) => tenfold(rig, scale),
  'idle/berth': (rig, { scale }) => idle(rig, scale),
  'misfits/berth': (rig, { scale }) => besideUnschedulable(rig, scale),
} satisfies Record<string, Trial>;

export type TrialName = keyof typeof TRIALS;
