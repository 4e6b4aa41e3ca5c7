import { statfsSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { PassThrough } from 'node:stream';
import { describeBytes } from '../libs/model/resources/quantity.ts';
import type { Figure } from './figures.ts';
import { claimBytesAt, compareDatabases, type SoakOptions, soak } from './replicas/database.ts';
import { measureIdle } from './replicas/idle.ts';
import { type Rig, withRig } from './rig.ts';

/** One volume alone, and one whose two copies each have a clone. */
const IMAGES_MAX = 5;
const SPARE_BYTES = 2 * 2 ** 30;

/** What a replica costs PostgreSQL, and what idle replicas cost a node. The soak runs only when it is named. */
export async function* measure(
  runs: number,
  { scale, only, ...soakOptions }: SoakOptions & { scale: number; only: readonly string[] },
): AsyncIterable<Figure> {
  if (process.getuid?.() !== 0) throw new Error('replicas needs root, without which volumes are plain folders');
  const all: Record<string, (rig: Rig) => AsyncIterable<Figure>> = {
    pgbench: (rig) => compareDatabases(rig, scale, runs),
    idle: (rig) => measureIdle(rig, scale),
    soak: (rig) => soak(rig, scale, soakOptions),
  };
  const names = only.length > 0 ? only : ['pgbench', 'idle'];
  const trials = Object.entries(all).flatMap(([name, trial]) => (names.includes(name) ? trial : []));
  if (trials.length === 0) throw new Error(`the trials of replicas are ${Object.keys(all).join(', ')}`);
  const neededBytes = IMAGES_MAX * claimBytesAt(scale) + SPARE_BYTES;
  const { bavail, bsize } = statfsSync(tmpdir());
  if (bavail * bsize < neededBytes)
    throw new Error(`replicas needs ${describeBytes(neededBytes)} free in ${tmpdir()}; use --scale for less`);
  for (const trial of trials) {
    // Each figure is printed as it comes, while its cluster still runs.
    const figures = new PassThrough({ objectMode: true });
    withRig(async (rig) => {
      for await (const figure of trial(rig)) figures.write(figure);
    }).then(
      () => figures.end(),
      (error) => figures.destroy(error),
    );
    yield* figures;
  }
}
