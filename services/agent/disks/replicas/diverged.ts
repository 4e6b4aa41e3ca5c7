import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { sleep } from '../../../../libs/basics/async/wait.ts';
import { hasCode, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { placeOfVolume } from '../copies/copies.ts';
import type { CopyPlace } from '../copies/records.ts';
import { divergedFrom as allDivergedFrom, promote, type RoleContext, release } from './roles.ts';

/** The former primary's pods are being killed. Waiting for that keeps the volume from showing as Failed meanwhile. */
const EXIT_WAIT = { tries: 100, periodMs: 50 };

/** Whether files that have no record may be of a later generation than this, and so not the copy that diverged. */
async function mayBeLater(context: RoleContext, place: CopyPlace, generation: number): Promise<boolean> {
  const { node, wanted, copies } = context;
  const generations = allDivergedFrom(context, place.id).map(({ spec }) => spec?.divergedFrom?.generation ?? 0);
  const mark = await copies.directories.replicaMarks.read(place);
  const isPrimary = wanted().volumes.get(place.id)?.spec?.allocation?.node === node;
  return isPrimary || Math.max(mark?.generation ?? 0, ...generations) > generation;
}

/**
 * Gives a diverged volume the copy that was another's primary one. The order is: rename the data, save the new record,
 * forget the old. Until the last of those the old record stays, and keeps any replica out of its place.
 */
export async function takeOverDiverged(
  context: RoleContext,
  volume: PersistentVolume,
  awaitRetired: (uid: string) => Promise<void>,
): Promise<void> {
  const { copies } = context;
  const { records } = copies;
  const { divergedFrom, dataGeneration: generation = 0 } = volume.spec ?? {};
  const [place, oldId = '', oldGeneration = 0] = [
    placeOfVolume(volume),
    divergedFrom?.volume?.uid,
    divergedFrom?.generation,
  ];
  const claimed = () => {
    const old = records.get(oldId);
    const holdsData = old?.stage === 'ready' || old?.stage === 'verified' || old?.stage === 'replica';
    return holdsData && old.generation <= oldGeneration ? old : undefined;
  };
  if (records.get(place.id) && !claimed()) return;
  for (let tries = 0; context.usersOf(oldId).length > 0 && tries < EXIT_WAIT.tries; tries++)
    await sleep(EXIT_WAIT.periodMs);

  await copies.withLock(oldId, async () => {
    await awaitRetired(oldId);
    let old = claimed();
    if (!old) {
      // If the agent's folder was lost, the data is still under its old name. Otherwise the volume is Missing.
      const oldPlace = { ...place, id: oldId };
      if (records.get(oldId) || records.get(place.id) || (await mayBeLater(context, oldPlace, oldGeneration))) return;
      const renaming = copies.directories.rename(oldPlace, place.id);
      return renaming.catch((error) => (hasCode(error, 'NotFound') ? undefined : Promise.reject(error)));
    }
    if (context.usersOf(oldId).length > 0) refuse('a pod of the volume that it diverged from is still running');
    if (!records.get(place.id)) {
      // This node never heard that its replica had been promoted.
      if (old.stage === 'replica') old = await promote(context, old, oldGeneration);
      await release(context, oldId);
      await copies.directories.rename(old, place.id);
      const { bytes, isUnchecked } = old;
      await records.save({ ...place, bytes, isUnchecked, stage: 'ready', generation, users: [] });
    }
    await records.forget(oldId);
  });
  context.revisit(oldId);
}
