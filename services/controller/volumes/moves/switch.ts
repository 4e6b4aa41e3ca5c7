import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { timestamp } from '../../../../libs/model/resources/metadata.ts';
import { type CopyRole, copiesOf, findCopy, withCopies } from '../../../../libs/model/volumes/copies.ts';

/** The copy in the role `from` becomes the primary one, and the primary one takes the role `to`. */
function exchanged(volume: PersistentVolume, from: CopyRole, to: CopyRole, dataGeneration: number): PersistentVolume {
  const { spec, status } = volume;
  const other = findCopy(spec, from);
  if (!spec || !other) throw new BerthError('Aborted', `a volume has lost its ${from.toLowerCase()} copy`);
  const { allocation, dataGeneration: generation } = spec;
  const former = { ...other, allocation, generation, role: to, time: timestamp() };
  const next = {
    ...volume,
    spec: { ...spec, allocation: other.allocation, dataGeneration },
    status: status && { ...status, data: undefined },
  };
  const copies = copiesOf(spec).map((each) => (each.role === from ? former : each));
  return withCopies(next, copies);
}

/** The switch: the incoming copy becomes the primary one, under a higher generation, which agents check at mount. */
export const switched = (volume: PersistentVolume): PersistentVolume =>
  exchanged(volume, 'Incoming', 'Superseded', (volume.spec?.dataGeneration ?? 0) + 1);

/** Leaves the volume as it was just before the switch, so that the move can be undone like any other. */
export const switchedBack = (volume: PersistentVolume): PersistentVolume =>
  exchanged(volume, 'Superseded', 'Incoming', (volume.spec?.dataGeneration ?? 0) - 1);
