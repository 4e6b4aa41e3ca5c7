import { isMessage } from '@bufbuild/protobuf';
import { VolumeMoveSchema } from '../../../gen/berth/v1/volume_move_pb.ts';
import { PersistentVolumeSchema } from '../../../gen/berth/v1/volume_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { isMoveOver } from '../../../libs/model/volumes/moves.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import type { Found } from './lookup.ts';

/** A deletion cannot be taken back, so one that would wait for a claim and then wipe its data is refused instead. */
export async function refuseClaimedVolumes(store: Store, found: readonly (Found | undefined)[]): Promise<void> {
  const leaving = new Set(found.map((each) => each?.object.metadata?.uid));
  for (const { object } of found.filter((each) => each !== undefined)) {
    const holder =
      isMessage(object, PersistentVolumeSchema) && object.status?.phase === 'Bound' ? object.spec?.claimRef : undefined;
    if (holder === undefined || leaving.has(holder.uid)) continue;
    const claim = await store.getObject(kinds.PersistentVolumeClaim, keyOf(holder));
    if (claim?.metadata?.uid !== holder.uid || claim.metadata.deletionTimestamp) continue;
    throw new BerthError(
      'FailedPrecondition',
      `volume ${metaOf(object).name} is bound to the claim ${keyOf(holder)}; delete that first`,
    );
  }
}

/** Only its move can unseal a volume and free its second copy, so not even force removes one that is under way. */
export function refuseMovesUnderWay(found: readonly (Found | undefined)[]): void {
  for (const { object } of found.filter((each) => each !== undefined)) {
    if (!isMessage(object, VolumeMoveSchema) || !object.status?.source || isMoveOver(object)) continue;
    throw new BerthError('FailedPrecondition', `the move ${metaOf(object).name} is under way; cancel it first`);
  }
}
