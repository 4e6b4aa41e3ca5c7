import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { holderOf } from '../../../../libs/decisions/placement/disks/storage-index.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { isEphemeral } from '../../../../libs/model/volumes/claims.ts';
import { copiesAskedBy, wantedCopies } from '../../../../libs/model/volumes/replication.ts';
import type { Caches } from '../../caches.ts';

/** How many copies the volume should have. One that has lost its claim or its class keeps the number that it had. */
export function copiesAsked({ informer }: Pick<Caches, 'informer'>, volume: PersistentVolume): number {
  const { spec } = volume;
  const claim = informer(kinds.PersistentVolumeClaim).items.get(holderOf(volume) ?? '');
  if (claim === undefined || claim.metadata?.uid !== spec?.claimRef?.uid) return wantedCopies(spec);
  if (isEphemeral(claim) || spec?.origin?.readOnly) return 1;
  const storageClass = informer(kinds.StorageClass).items.get(spec?.storageClassName ?? '');
  return copiesAskedBy(claim, storageClass) ?? (storageClass ? 1 : wantedCopies(spec));
}
