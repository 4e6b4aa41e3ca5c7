import { create } from '@bufbuild/protobuf';
import { type BackupSource, BackupSourceSchema } from '../../gen/berth/v1/backup_target_pb.ts';
import type { Secret } from '../../gen/berth/v1/config_pb.ts';
import type { PersistentVolumeClaim } from '../../gen/berth/v1/volume_pb.ts';
import { type ReplaceVolumeResponse, type StoredBackup, VolumeService } from '../../gen/berth/v1/volume_service_pb.ts';
import { invalid, refuse } from '../../libs/basics/errors/berth-error.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../libs/model/resources/metadata.ts';
import { formatBytes, parseQuantity } from '../../libs/model/resources/quantity.ts';
import { NOT_RESTORED, RESTORE_SECRET_TYPE, repositoryPath } from '../../libs/model/volumes/backups.ts';
import { requestedBytes } from '../../libs/model/volumes/claims.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { fetchObject, type NamespacedName } from '../objects/targets.ts';
import {
  type ChosenTarget,
  type CredentialOptions,
  chooseTarget,
  isAnothers,
  type SecretData,
  temporarySecret,
  uniqueName,
} from './backup-targets.ts';
import { fetchBackups, noteEarlierVolume, parseClaim } from './backups.ts';
import { draftClaim, type NewClaimOptions, waitWithProgress } from './claims.ts';

export interface SourceOptions extends CredentialOptions {
  /** True for the target of the claim's policy. */
  readonly fromBackup?: string | true;
  readonly snapshot?: string;
}

/** One backup, and what a claim in one namespace needs in order to be filled from it. */
export interface PreparedRestore {
  readonly backup: StoredBackup;
  readonly source: BackupSource;
  /** Set if the Secret that `source` names is still to be made. */
  readonly data?: SecretData;
}

interface RestoreChoice {
  /** Of the claim that is to be filled. */
  readonly namespace: string;
  readonly snapshot?: string;
  /** The node that reads the repository. */
  readonly node?: string;
  /** api makes the claim, so it may name a policy even in a tenant's namespace. */
  readonly isReplacement?: boolean;
}

/** Finds a claim's backup, so that a wrong passphrase or name fails before anything is changed. */
export async function prepareRestore(
  client: BerthClient,
  original: NamespacedName,
  target: ChosenTarget,
  { namespace, snapshot = '', node, isReplacement }: RestoreChoice,
): Promise<PreparedRestore> {
  const isAtHand = target.secretName !== undefined && target.namespace === namespace;
  const policy = !isAtHand && isReplacement && target.policy ? keyOf(metaOf(target.policy)) : '';
  if (!isAtHand && !policy && (await isAnothers(client, namespace))) {
    refuse(`the tenant of ${namespace} could read these credentials; restore into another namespace, or use --secret`);
  }
  const { backups, damage } = await fetchBackups(client, original, target, node);
  const matching = backups.filter(({ id }) => id.startsWith(snapshot));
  if (damage && snapshot === '') refuse(`${printable(damage)}; choose another with --snapshot`);
  if (snapshot && matching.length > 1) invalid(`--snapshot: ${matching.length} backups start with ${snapshot}`);
  const repository = `${target.to}/${repositoryPath(original.namespace, original.name)}`;
  const backup = matching.at(-1) ?? refuse(`there is no backup ${snapshot && `${snapshot} `}in ${repository}`);
  if (snapshot === '') noteEarlierVolume(backups);
  const chosen = { namespace: original.namespace, claim: original.name, snapshot: backup.id };
  if (policy) return { backup, source: create(BackupSourceSchema, { ...chosen, policy }) };
  const stored = { namespace: target.namespace, name: target.secretName ?? '' };
  const data = isAtHand ? undefined : (target.data ?? (await fetchObject(client, kinds.Secret, stored)).data);
  const source = create(BackupSourceSchema, {
    target: { to: target.to, secretName: isAtHand ? target.secretName : uniqueName(`restore-${original.name}`) },
    ...chosen,
  });
  return { backup, source, data };
}

/** What to apply with the claim, or after it. The controller deletes it once the claim's volume is filled. */
export function secretsFor({ source, data }: PreparedRestore, claim: PersistentVolumeClaim): Secret[] {
  return data ? [temporarySecret(source.target?.secretName ?? '', data, [claim], RESTORE_SECRET_TYPE)] : [];
}

/** Fails with the node's reason if its first try does. The node goes on trying. */
export async function waitUntilRestored(
  client: BerthClient,
  claim: NamespacedName & { timeout?: number },
): Promise<void> {
  await waitWithProgress(client, { kind: kinds.PersistentVolumeClaim, ...claim }, ({ status }) => {
    if (status?.phase === 'Bound') return undefined;
    const message = status?.conditions[0]?.message ?? '';
    if (message.includes(NOT_RESTORED)) refuse(`${claim.name}: ${printable(message)}`);
    return message || 'restoring';
  });
}

async function prepareByFlags(
  client: BerthClient,
  original: NamespacedName,
  options: SourceOptions & RestoreChoice,
): Promise<PreparedRestore> {
  const to = options.fromBackup === true ? undefined : options.fromBackup;
  const target = await chooseTarget(client, original, { ...options, flag: '--from-backup', to });
  const prepared = await prepareRestore(client, original, target, options);
  console.error(printable(`using backup ${prepared.backup.id.slice(0, 8)}, of ${prepared.backup.time}`));
  return prepared;
}

function checkSize({ id, volumeBytes }: StoredBackup, bytes: number): void {
  if (bytes >= volumeBytes) return;
  refuse(`backup ${id.slice(0, 8)} needs a claim of ${formatBytes(Number(volumeBytes))}, not ${formatBytes(bytes)}`);
}

/** With a node, waits for the volume to be filled there. Otherwise it is filled when a pod first uses the claim. */
export async function restoreBackup(
  client: BerthClient,
  original: string,
  name: string,
  options: NewClaimOptions & SourceOptions,
): Promise<void> {
  const { namespace, node, timeout } = options;
  const prepared = await prepareByFlags(client, parseClaim(original, namespace), options);
  const { backup, source } = prepared;
  if (!options.size && backup.volumeBytes === 0n) invalid('the backup does not say how large it is; give --size');
  const size = options.size ?? formatBytes(Number(backup.volumeBytes));
  checkSize(backup, parseQuantity(size));
  const claim = await draftClaim(client, name, { ...options, size, block: backup.volumeMode === 'Block', source });
  await client.apply([claim, ...secretsFor(prepared, claim)]);
  if (node) await waitUntilRestored(client, { namespace, name, timeout });
}

export async function replaceFromBackup(
  client: BerthClient,
  name: string,
  options: SourceOptions & { readonly nodeIsGone?: boolean },
): Promise<ReplaceVolumeResponse> {
  const { namespace, nodeIsGone } = options;
  const claim = await fetchObject(client, kinds.PersistentVolumeClaim, { namespace, name });
  const prepared = await prepareByFlags(client, { namespace, name }, { ...options, isReplacement: true });
  const { backup, source: fromBackup } = prepared;
  if (backup.volumeMode !== claim.spec?.volumeMode) refuse(`the backup needs the volumeMode ${backup.volumeMode}`);
  checkSize(backup, requestedBytes(claim.spec));
  const secrets = secretsFor(prepared, claim);
  // The Secret would be deleted at once if its claim did not need it yet. So it is only tried first.
  if (secrets.length > 0) await client.apply(secrets, { dryRun: true });
  const replaced = await createClient(VolumeService, client.channel).replaceVolume({
    namespace,
    claim: name,
    fromBackup,
    nodeIsGone,
  });
  if (secrets.length > 0) await client.apply(secrets);
  return replaced;
}
