import { randomUUID } from 'node:crypto';
import type { PersistentVolume, VolumeCopy } from '../../../../gen/berth/v1/volume_pb.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { timestamp } from '../../../../libs/model/resources/metadata.ts';
import { copiesOf, copyOn, findCopy, withCopies } from '../../../../libs/model/volumes/copies.ts';

/** `other` becomes the primary copy, and the primary one is listed in its place, with the fields in `former`. */
function exchanged(
  volume: PersistentVolume,
  other: VolumeCopy | undefined,
  { former, step }: { former: Partial<VolumeCopy>; step: 1 | -1 },
): PersistentVolume {
  const { spec, status } = volume;
  if (!spec || !other) throw new BerthError('Aborted', 'a volume has lost the copy that was to take over');
  const { allocation, dataGeneration: generation } = spec;
  const replicas = status?.replicas.filter(({ node }) => node !== other.allocation?.node) ?? [];
  const next = {
    ...volume,
    spec: { ...spec, allocation: other.allocation, dataGeneration: generation + step },
    status: status && { ...status, data: undefined, replicas },
  };
  const isOther = (copy: VolumeCopy): boolean => copy.role === other.role && copy.allocation === other.allocation;
  const copies = copiesOf(spec).map((copy) => (isOther(copy) ? { ...copy, allocation, generation, ...former } : copy));
  return withCopies(next, copies);
}

/**
 * The switch: the destination's copy becomes the primary one, under a higher generation, which agents check at mount.
 * If that copy was a replica, the old primary copy is a replica from now on.
 */
export function switched(volume: PersistentVolume, destination: string): PersistentVolume {
  const other = copyOn(volume.spec, destination, 'Incoming', 'Replica');
  const former = other?.role === 'Replica' ? { id: randomUUID() } : { role: 'Superseded', time: timestamp() };
  return exchanged(volume, other, { former, step: 1 });
}

/** Leaves the volume as it was just before the switch, so that the move can be undone like any other. */
export function switchedBack(volume: PersistentVolume): PersistentVolume {
  return exchanged(volume, findCopy(volume.spec, 'Superseded'), {
    former: { role: 'Incoming', time: timestamp() },
    step: -1,
  });
}
