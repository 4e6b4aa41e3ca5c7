import type { PersistentVolume, PersistentVolumeClaim } from '../../../gen/berth/v1/volume_pb.ts';
import { BerthError, refuse } from '../../../libs/basics/errors/berth-error.ts';
import { type Kind, kinds, type ObjectOf } from '../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import { describeLocated, locate } from '../resources/lookup.ts';

type Name = { namespace: string; name: string };

export interface BoundClaim {
  readonly claim: PersistentVolumeClaim;
  readonly volume: PersistentVolume;
}

export async function requireObject<Of extends Kind>(store: Store, kind: Of, name: Name): Promise<ObjectOf<Of>> {
  const located = locate(kind, name);
  const object = await store.getObject(kind, located.key);
  if (object === undefined) throw new BerthError('NotFound', `${describeLocated(located)} not found`);
  return object;
}

export async function requireBoundClaim(store: Store, name: Name): Promise<BoundClaim> {
  const claim = await requireObject(store, kinds.PersistentVolumeClaim, name);
  const volumeName = claim.spec?.volumeName;
  const volume = volumeName ? await store.getObject(kinds.PersistentVolume, volumeName) : undefined;
  if (volume?.spec?.claimRef?.uid !== metaOf(claim).uid) refuse(`claim ${name.name} has no volume yet`);
  return { claim, volume };
}
