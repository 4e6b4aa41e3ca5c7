import { readdir, rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { isBeingBuilt } from '../../../../libs/model/apps/releases.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { listAll } from '../../../../libs/model/resources/list-all.ts';
import { controllerOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import { isHeld, readRestore } from '../../../../libs/transport/store/restores.ts';
import type { Platform } from '../context.ts';
import { repositoriesFolder } from '../git/repository.ts';
import { forgetRefsOfDeletedApps } from '../replication/ref-records.ts';
import { blobKeys, keysNeededBy, spoolFolder } from './blob-store.ts';
import { unlessMissing } from './folder.ts';

/** However often the sweep runs, a push needs time to create the release that names the file it has stored. */
const MIN_AGE_MS = 10_000;
const SPOOL_MAX_AGE_MS = 86_400_000;

async function removeFrom(folder: string, isUnused: (name: string, modifiedMs: number) => boolean): Promise<void> {
  for (const name of (await readdir(folder).catch(unlessMissing)) ?? []) {
    const found = await stat(join(folder, name)).catch(unlessMissing);
    if (found && isUnused(name, found.mtimeMs)) await rm(join(folder, name), { recursive: true, force: true });
  }
}

/**
 * Removes the files that no app or release names, which also covers apps that were deleted while api was down. A file
 * is stored before the release that names it, so files younger than one sweep period are kept.
 */
export async function sweepUnusedFiles(platform: Platform): Promise<void> {
  const { store, home, settings } = platform;
  if (isHeld(await readRestore(store))) return;
  const beforeMs = Date.now() - Math.max(settings.slugSweepPeriod, MIN_AGE_MS);
  const [apps, releases] = await Promise.all([listAll(store, kinds.App), listAll(store, kinds.Release)]);
  const uids = new Set(apps.map((app) => metaOf(app).uid));
  const used = new Set(apps.map(blobKeys.cache));
  const building = new Set<string>();
  for (const release of releases) {
    if (isBeingBuilt(release)) building.add(controllerOf(metaOf(release))?.uid ?? '');
    for (const key of keysNeededBy(release)) used.add(key);
  }
  const blobs = await platform.blobs();
  for await (const { key, modifiedMs } of blobs.list()) {
    if (modifiedMs < beforeMs && !used.has(key) && !building.has(key.split('/')[0] ?? '')) await blobs.remove(key);
  }
  await forgetRefsOfDeletedApps(store);
  await removeFrom(repositoriesFolder(home), (uid, modifiedMs) => modifiedMs < beforeMs && !uids.has(uid));
  await removeFrom(spoolFolder(home), (_name, modifiedMs) => modifiedMs < Date.now() - SPOOL_MAX_AGE_MS);
}
