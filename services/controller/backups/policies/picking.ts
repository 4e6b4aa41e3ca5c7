import type { BackupPolicy } from '../../../../gen/berth/v1/backup_policy_pb.ts';
import type { PersistentVolume, PersistentVolumeClaim } from '../../../../gen/berth/v1/volume_pb.ts';
import { chunksOf } from '../../../../libs/basics/async/chunks.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { matchesSelector } from '../../../../libs/model/resources/selectors.ts';
import { BACKUP_CLAIMS_MAX } from '../../../../libs/model/volumes/backup-runs.ts';
import { isEphemeral } from '../../../../libs/model/volumes/claims.ts';
import { defineIndex } from '../../../../libs/transport/feed/indexes.ts';
import { groupOf } from '../../volumes/moves/move-group.ts';
import type { StorageContext } from '../../volumes/storage-context.ts';

const claimsIn = defineIndex((claim: PersistentVolumeClaim) => [metaOf(claim).namespace]);

export const claimNameOf = ({ spec }: PersistentVolume): string => spec?.claimRef?.name ?? '';

export function pickedClaims(policy: BackupPolicy, context: StorageContext): PersistentVolumeClaim[] {
  const { selector, namespaceSelector } = policy.spec ?? {};
  if (selector === undefined) return [];
  const claims = context.informer(kinds.PersistentVolumeClaim);
  const namespaces = namespaceSelector
    ? [...context.informer(kinds.Namespace).items.values()]
        .map(metaOf)
        .flatMap(({ name, labels }) => (matchesSelector(namespaceSelector, labels) ? name : []))
    : [metaOf(policy).namespace];
  return namespaces
    .flatMap((namespace) => claimsIn(claims, namespace))
    .flatMap((key) => claims.items.get(key) ?? [])
    .filter((claim) => !isEphemeral(claim) && !metaOf(claim).deletionTimestamp)
    .filter((claim) => matchesSelector(selector, metaOf(claim).labels));
}

/** A claim that no pod has used yet has no volume, and so nothing to lose. */
export function pickedVolumes(policy: BackupPolicy, context: StorageContext): PersistentVolume[] {
  return pickedClaims(policy, context).flatMap((claim) => context.view.storageIndex.volumeOf(claim) ?? []);
}

/** Puts volumes that share a pod together, in the order of their claims' names. */
export function groupsOf(volumes: readonly PersistentVolume[], { view }: StorageContext): PersistentVolume[][] {
  const ungrouped = new Set(volumes);
  return volumes.flatMap((first) => {
    if (!ungrouped.has(first)) return [];
    const group = groupOf(first, view).volumes.filter((each) => ungrouped.delete(each));
    group.sort((a, b) => claimNameOf(a).localeCompare(claimNameOf(b)));
    return [...chunksOf(group, BACKUP_CLAIMS_MAX)];
  });
}
