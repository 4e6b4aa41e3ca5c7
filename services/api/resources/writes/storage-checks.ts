import { isMessage } from '@bufbuild/protobuf';
import {
  PersistentVolumeClaimSchema,
  type StorageClass,
  StorageClassSchema,
} from '../../../../gen/berth/v1/volume_pb.ts';
import type { FieldProblem } from '../../../../libs/model/resources/field.ts';
import { type AnyObject, type Kind, kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { requestedBytes } from '../../../../libs/model/volumes/claims.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';

interface Item {
  readonly kind: Kind;
  readonly object: AnyObject;
  readonly existing: AnyObject | undefined;
  readonly problems: FieldProblem[];
}

/** These stand for room on disks, which only pod-source may give out and only a node can offer. */
const MADE_BY_BERTH = new Map<Kind, string>([
  [kinds.PersistentVolume, 'Berth makes volumes itself; apply a PersistentVolumeClaim'],
  [kinds.NodeLocalStorage, "it is written from what the node's agent offers"],
]);

/** Adds the problems with storage objects that only a cluster can see. */
export async function checkStorage(store: Store, items: readonly Item[]): Promise<void> {
  let declared: Map<string, StorageClass> | undefined;
  for (const { kind, object, existing, problems } of items) {
    const refusal = existing ? undefined : MADE_BY_BERTH.get(kind);
    if (refusal) problems.push({ field: 'kind', message: `cannot be created: ${refusal}`, warning: false });
    if (!isMessage(object, PersistentVolumeClaimSchema) || !isMessage(existing, PersistentVolumeClaimSchema)) continue;
    if (problems.some(({ warning }) => !warning) || !existing.spec?.volumeName) continue;
    if (requestedBytes(object.spec) <= requestedBytes(existing.spec)) continue;
    declared ??= new Map(
      items.flatMap((each) =>
        isMessage(each.object, StorageClassSchema) ? [[metaOf(each.object).name, each.object] as const] : [],
      ),
    );
    const name = existing.spec.storageClassName ?? '';
    const storageClass = declared.get(name) ?? (await store.getObject(kinds.StorageClass, name));
    if (storageClass?.allowVolumeExpansion) continue;
    const message = `cannot grow until the StorageClass ${name} has allowVolumeExpansion: true`;
    problems.push({ field: 'spec.resources.requests[storage]', message, warning: false });
  }
}
