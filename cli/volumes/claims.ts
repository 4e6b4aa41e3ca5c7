import { create, type MessageInitShape } from '@bufbuild/protobuf';
import type { BackupSource } from '../../gen/berth/v1/backup_target_pb.ts';
import {
  type ClaimSpecSchema,
  type PersistentVolume,
  type PersistentVolumeClaim,
  PersistentVolumeClaimSchema,
  VolumeSnapshotSchema,
} from '../../gen/berth/v1/volume_pb.ts';
import { BerthError, refuse } from '../../libs/basics/errors/berth-error.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { type Kind, kinds, type ObjectOf } from '../../libs/model/resources/kinds.ts';
import { keyOf } from '../../libs/model/resources/metadata.ts';
import { parseQuantity } from '../../libs/model/resources/quantity.ts';
import { capacityOfClaim, SELECTED_NODE_ANNOTATION } from '../../libs/model/volumes/claims.ts';
import { follow, withDeadline } from '../objects/follow.ts';
import { describeMissing, editObject, fetchObject, type NamespacedName } from '../objects/targets.ts';
import { createProgressPrinter } from '../output/progress.ts';

export interface NewClaimOptions {
  readonly namespace: string;
  readonly node?: string;
  readonly class?: string;
  readonly size?: string;
  readonly block?: boolean;
  readonly dataSource?: MessageInitShape<typeof ClaimSpecSchema>['dataSource'];
  readonly source?: BackupSource;
  readonly timeout?: number;
}

/** Finds a volume by the name of its claim, or by its own name. */
export async function fetchVolume(client: BerthClient, { name, namespace }: NamespacedName): Promise<PersistentVolume> {
  const claim = await client.get(kinds.PersistentVolumeClaim, name, namespace);
  const volumeName = claim ? claim.spec?.volumeName : name;
  const volume = volumeName ? await client.get(kinds.PersistentVolume, volumeName) : undefined;
  if (volume) return volume;
  if (claim) refuse(`claim ${name} has no volume yet`);
  throw new BerthError('NotFound', describeMissing(kinds.PersistentVolumeClaim.name, name, namespace));
}

/** Follows an object until `pending` returns undefined. Any other result is a line of progress, which may be empty. */
export async function waitWithProgress<Of extends Kind>(
  client: BerthClient,
  { kind, timeout = 0, subject, ...name }: NamespacedName & { kind: Of; timeout?: number; subject?: string },
  pending: (object: ObjectOf<Of>) => string | undefined,
): Promise<ObjectOf<Of>> {
  const progress = createProgressPrinter();
  const label = subject ?? keyOf(name);
  let message: string | undefined;
  return withDeadline(timeout, async (signal) => {
    for await (const changes of follow(client, kind, { ...name, signal })) {
      for (const { object, removed } of changes) {
        if (removed) throw new BerthError('NotFound', `${label} was deleted`);
        message = pending(object);
        if (message === undefined) return object;
        if (message) progress.show(label, message);
      }
    }
    const detail = message ? `: ${message}` : '';
    throw new BerthError('DeadlineExceeded', `stopped waiting for ${label}, which goes on${detail}`);
  }).finally(progress.end);
}

/** What the claim waits for. A late replica or backup holds nothing up. */
const conditionMessageOf = ({ status }: PersistentVolumeClaim): string =>
  status?.conditions.find(({ reason }) => reason !== 'Degraded')?.message ?? '';

async function refuseExisting(client: BerthClient, kind: Kind, { name, namespace }: NamespacedName): Promise<void> {
  if (await client.get(kind, name, namespace))
    throw new BerthError('AlreadyExists', `${kind.name} ${name} already exists`);
}

/** A claim that is ready to be applied. Fails if the name is taken, or the node does not exist. */
export async function draftClaim(
  client: BerthClient,
  name: string,
  options: NewClaimOptions,
): Promise<PersistentVolumeClaim> {
  const { namespace, node, size = '', block } = options;
  await refuseExisting(client, kinds.PersistentVolumeClaim, { namespace, name });
  if (node) await fetchObject(client, kinds.Node, { namespace: '', name: node });
  const annotations: Record<string, string> = node ? { [SELECTED_NODE_ANNOTATION]: node } : {};
  const metadata = { namespace, name, annotations };
  const spec = {
    accessModes: ['ReadWriteOnce'],
    resources: { requests: { storage: size } },
    storageClassName: options.class,
    volumeMode: block ? 'Block' : 'Filesystem',
    dataSource: options.dataSource,
    fromBackup: options.source,
  };
  return create(PersistentVolumeClaimSchema, { metadata, spec });
}

/** With a node, waits for the volume to be made there. Otherwise the volume is made when a pod first uses the claim. */
export async function createClaim(client: BerthClient, name: string, options: NewClaimOptions): Promise<void> {
  const { namespace, node, timeout } = options;
  const kind = kinds.PersistentVolumeClaim;
  await client.apply([await draftClaim(client, name, options)]);
  if (!node) return;
  await waitWithProgress(client, { kind, namespace, name, timeout }, (claim) =>
    claim.status?.phase === 'Bound' ? undefined : conditionMessageOf(claim),
  );
}

export async function growClaim(
  client: BerthClient,
  name: NamespacedName & { timeout?: number },
  size: string,
): Promise<void> {
  const kind = kinds.PersistentVolumeClaim;
  await editObject(client, { kind, ...name }, (claim) => {
    if (claim.spec?.resources) claim.spec.resources.requests.storage = size;
  });
  await waitWithProgress(client, { kind, ...name }, (claim) => {
    if (capacityOfClaim(claim) >= parseQuantity(size) || claim.status?.phase === 'Pending') return undefined;
    if (conditionMessageOf(claim)) refuse(`${name.name} has not grown yet: ${conditionMessageOf(claim)}`);
    return '';
  });
}

export async function takeSnapshot(
  client: BerthClient,
  claim: NamespacedName & { timeout?: number },
  name: string,
): Promise<void> {
  const { namespace } = claim;
  await fetchObject(client, kinds.PersistentVolumeClaim, claim);
  await refuseExisting(client, kinds.VolumeSnapshot, { namespace, name });
  const spec = { source: { persistentVolumeClaimName: claim.name } };
  await client.apply([create(VolumeSnapshotSchema, { metadata: { namespace, name }, spec })]);
  await waitWithProgress(client, { ...claim, kind: kinds.VolumeSnapshot, name }, ({ status }) => {
    const failure = status?.error?.message;
    if (failure) refuse(`snapshot ${name} is not taken yet: ${failure}`);
    return status?.readyToUse ? undefined : '';
  });
}

/** The new claim takes its size, class and mode from the snapshot's source, unless the options set them. */
export async function restoreSnapshot(
  client: BerthClient,
  snapshot: string,
  name: string,
  options: NewClaimOptions,
): Promise<void> {
  const { metadata, status } = await fetchObject(client, kinds.VolumeSnapshot, { ...options, name: snapshot });
  if (!status?.readyToUse) refuse(`snapshot ${metadata?.name} is not ready`);
  const original = await client.get(kinds.PersistentVolume, status.volume?.name ?? '');
  const inherited = {
    size: status.restoreSize,
    class: original?.spec?.storageClassName || undefined,
    block: status.volumeMode === 'Block',
  };
  const dataSource = { apiGroup: 'snapshot.storage.k8s.io', kind: 'VolumeSnapshot', name: snapshot };
  await createClaim(client, name, { ...inherited, ...options, dataSource });
}
