import type { Rig } from '../rig.ts';
import { startBerth } from './berth.ts';
import { decide } from './decisions.ts';
import { startKubernetesWith } from './kubernetes.ts';
import { startNomad } from './nomad.ts';
import { readOpenb } from './openb.ts';
import { besideMisfits, idle, tenfold } from './scale.ts';
import { place, type Results, type System } from './system.ts';
import { type Strategy, WORKS, type Work } from './work.ts';

export interface TrialOptions {
  /** The share of the full size to run. */
  readonly scale: number;
  /** The folder of the production trace. */
  readonly openb?: string;
}

type Trial = (rig: Rig, options: TrialOptions) => Promise<Results>;
type Start = (rig: Rig, work: Work, options: { strategy?: Strategy }) => Promise<System>;

const startEmbedded: Start = (rig, work) => startBerth(rig, work, { embedded: true });

function placing(name: keyof typeof WORKS, start: Start): Trial {
  return async (rig, { scale }) => {
    const work = WORKS[name](scale);
    return place(await start(rig, work, {}), work);
  };
}

function packing(strategy: Strategy, start: Start): Trial {
  return async (rig, { scale, openb = '' }) => {
    const work = await readOpenb(openb, scale);
    return place(await start(rig, work, { strategy }), work);
  };
}

/** By "work/system". */
export const TRIALS = {
  'plain/berth': placing('plain', startBerth),
  'plain/embedded': placing('plain', startEmbedded),
  'plain/decisions': async (_rig, { scale }) => decide(WORKS.plain(scale)),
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
  'misfits/berth': (rig, { scale }) => besideMisfits(rig, scale),
} satisfies Record<string, Trial>;

export type TrialName = keyof typeof TRIALS;
