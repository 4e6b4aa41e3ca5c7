import { statfsSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { describeBytes } from '../libs/model/resources/quantity.ts';
import type { Figure } from './figures.ts';
import { compareWithRsync, type DataSet } from './moves/copying.ts';
import { DATABASE_CLAIM_BYTES, measureDatabase } from './moves/database.ts';
import { withRig } from './rig.ts';

const MIB = 2 ** 20;
const GIB = 2 ** 30;
const SMALL_FILE_BYTES = 4096;
/** While a volume moves, each of the two nodes may hold a copy of it and space for a snapshot. */
const COPIES_MAX = 4;

interface Trial {
  readonly claimBytes: number;
  measure(): Promise<Figure[]>;
}

function trialsAt(scale: number, runs: number): Record<string, Trial> {
  const copying = (dataSet: DataSet): Trial => ({
    claimBytes: dataSet.claimBytes,
    measure: () => withRig((rig) => compareWithRsync(rig, dataSet, runs)),
  });
  function oneFile(gibibytes: number): Trial {
    const fileBytes = Math.ceil((scale * gibibytes * GIB) / MIB) * MIB;
    const claimBytes = Math.ceil((1.1 * fileBytes) / MIB + 128) * MIB;
    const name = `One file of ${describeBytes(fileBytes)}`;
    return copying({ name, files: 1, fileBytes, claimBytes, images: true, writesPerSecond: 200, rsync: ['-a'] });
  }
  const files = Math.ceil(scale * 100_000);
  const small = {
    files,
    fileBytes: SMALL_FILE_BYTES,
    claimBytes: Math.ceil(scale * 2048 + 32) * MIB,
    writesPerSecond: 0,
  };
  return {
    '1gib': oneFile(1),
    '10gib': oneFile(10),
    image: copying({ ...small, name: `${files} files, image`, images: true, rsync: ['-a'] }),
    folder: copying({ ...small, name: `${files} files, folder`, images: false, rsync: ['-a', '--fsync'] }),
    pgbench: { claimBytes: DATABASE_CLAIM_BYTES, measure: () => withRig((rig) => measureDatabase(rig, scale, runs)) },
  };
}

/** Compares moves with rsync, and PostgreSQL on a volume with PostgreSQL on the bare disk. */
export async function* measure(
  runs: number,
  { scale, only }: { scale: number; only: readonly string[] },
): AsyncIterable<Figure> {
  if (process.getuid?.() !== 0) throw new Error('moves needs root, without which volumes are plain folders');
  const all = trialsAt(scale, runs);
  const trials = Object.entries(all).flatMap(([name, trial]) =>
    only.length === 0 || only.includes(name) ? trial : [],
  );
  if (trials.length === 0) throw new Error(`the trials of moves are ${Object.keys(all).join(', ')}`);
  const neededBytes = COPIES_MAX * Math.max(...trials.map(({ claimBytes }) => claimBytes)) + 2 * GIB;
  const { bavail, bsize } = statfsSync(tmpdir());
  if (bavail * bsize < neededBytes) {
    throw new Error(`moves needs ${describeBytes(neededBytes)} free in ${tmpdir()}; use --scale or --only for less`);
  }
  for (const trial of trials) yield* await trial.measure();
}
