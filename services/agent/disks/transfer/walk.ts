import { type BigIntStats, lstatSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { errnoOf } from '../../../../libs/errors/berth-error.ts';
import { pathUnder } from './blocks.ts';

/** Synchronous calls are ten times as quick, so they are made in slices that leave the agent responsive. */
const SLICE_MS = 5;

export interface Found {
  readonly path: string;
  readonly stats: BigIntStats;
}

/** Whether a running pod has removed or replaced what was just listed. */
export const hasVanished = (error: unknown): boolean =>
  ['ENOENT', 'ENOTDIR', 'ELOOP', 'EINVAL'].includes(errnoOf(error) ?? '');

/** Everything under `top`, each folder before its contents. Links are not followed. */
export async function* walk(top: string, { changing = false } = {}): AsyncIterable<Found> {
  const folders = [''];
  yield { path: '', stats: lstatSync(top, { bigint: true }) };
  let sliceStartMs = performance.now();
  for (let folder = folders.pop(); folder !== undefined; folder = folders.pop()) {
    const names = await readdir(pathUnder(top, folder), 'latin1').catch((error) =>
      changing && hasVanished(error) ? [] : Promise.reject(error),
    );
    for (const name of names.sort()) {
      const path = `${folder}/${name}`;
      const stats = lstatSync(pathUnder(top, path), { bigint: true, throwIfNoEntry: !changing });
      if (stats?.isDirectory()) folders.push(path);
      if (stats) yield { path, stats };
      if (performance.now() - sliceStartMs < SLICE_MS) continue;
      await nextTurn();
      sliceStartMs = performance.now();
    }
  }
}
