import { create } from '@bufbuild/protobuf';
import { type Backup, BackupSchema } from '../../gen/berth/v1/backup_policy_pb.ts';
import { type ListBackupsResponse, type StoredBackup, VolumeService } from '../../gen/berth/v1/volume_service_pb.ts';
import { refuse } from '../../libs/basics/errors/berth-error.ts';
import { shellQuote } from '../../libs/basics/text/shell-quote.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { formatAgo, NONE } from '../../libs/model/resources/cells.ts';
import { DEFAULT_NAMESPACE, kinds } from '../../libs/model/resources/kinds.ts';
import { splitKey } from '../../libs/model/resources/metadata.ts';
import { describeBytes, formatBytes } from '../../libs/model/resources/quantity.ts';
import { isBackupOver } from '../../libs/model/volumes/backup-runs.ts';
import { formatTag, repositoryPath } from '../../libs/model/volumes/backups.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { fetchObject, type NamespacedName } from '../objects/targets.ts';
import { formatTable } from '../output/table.ts';
import {
  type ChosenTarget,
  type CredentialOptions,
  chooseTarget,
  isAnothers,
  temporarySecret,
  uniqueName,
} from './backup-targets.ts';
import { waitWithProgress } from './claims.ts';

/** Longer than a node takes to give up on a target. */
const LIST_TIMEOUT_MS = 180_000;

export interface BackupOptions extends CredentialOptions {
  readonly to?: string;
  readonly detach?: boolean;
  readonly timeout?: number;
}

export interface ListOptions extends CredentialOptions {
  readonly from?: string;
  readonly node?: string;
}

/** Reads "NAMESPACE/CLAIM", or a claim in `namespace`. */
export function parseClaim(text: string, namespace: string): NamespacedName {
  return text.includes('/') ? splitKey(text) : { namespace, name: text };
}

function describeProgress({ status }: Backup): string {
  const { totalBytes = 0n, doneBytes = 0n } = status?.claims[0] ?? {};
  const sent = totalBytes > 0n && `read ${describeBytes(Number(doneBytes))} of ${describeBytes(Number(totalBytes))}`;
  return status?.message || sent || (status?.phase.toLowerCase() ?? '');
}

/**
 * With a policy's target, it runs that policy's hooks and counts as one of its backups. Retention is left to the
 * policy's next run, which backs up the claims that share a pod with this one too.
 */
export async function backUpClaim(client: BerthClient, claim: string, options: BackupOptions): Promise<void> {
  const { namespace: claimNamespace, detach, timeout } = options;
  const claimName = { namespace: claimNamespace, name: claim };
  await fetchObject(client, kinds.PersistentVolumeClaim, claimName);
  const { to, data, policy, ...chosen } = await chooseTarget(client, claimName, {
    ...options,
    flag: '--to',
    to: options.to,
  });
  // A tenant can read every Secret in its namespaces.
  const namespace = data && (await isAnothers(client, claimNamespace)) ? DEFAULT_NAMESPACE : chosen.namespace;
  const name = uniqueName(claim);
  const { beforeSnapshot, afterSnapshot } = policy?.spec ?? {};
  const backup = create(BackupSchema, {
    metadata: { namespace, name },
    spec: {
      claimNamespace: namespace === claimNamespace ? '' : claimNamespace,
      claims: [claim],
      target: { to, secretName: chosen.secretName ?? name },
      policy: policy?.metadata?.name,
      beforeSnapshot,
      afterSnapshot,
    },
  });
  await client.apply([backup, ...(data ? [temporarySecret(name, data, [backup])] : [])]);
  if (detach) return console.log(`backup/${name} started${namespace === claimNamespace ? '' : ` in ${namespace}`}`);
  const wait = { kind: kinds.Backup, namespace, name, subject: claim, timeout };
  const { status } = await waitWithProgress(client, wait, (now) =>
    isBackupOver(now) ? undefined : describeProgress(now),
  );
  if (status?.phase !== 'Succeeded') refuse(`${claim} was not backed up: ${printable(status?.message ?? '')}`);
  if (status.warning) console.error(`warning: ${printable(status.warning)}`);
  const { snapshot = '', addedBytes = 0n } = status.claims[0] ?? {};
  const repository = `${to}/${repositoryPath(claimNamespace, claim)}`;
  console.log(
    `${claim} backed up as ${snapshot.slice(0, 8)} in ${repository}, adding ${describeBytes(Number(addedBytes))}`,
  );
}

/** Has a node read the claim's repository. */
export function fetchBackups(
  client: BerthClient,
  claim: NamespacedName,
  { to, namespace, secretName, data }: ChosenTarget,
  node?: string,
): Promise<ListBackupsResponse> {
  const source = { target: { to, secretName }, namespace: claim.namespace, claim: claim.name };
  const request = { namespace, source, node, secretData: data };
  return createClient(VolumeService, client.channel).listBackups(request, { timeoutMs: LIST_TIMEOUT_MS });
}

/** The newest backup may be of a volume that was started empty, after the data was lost. */
export function noteEarlierVolume(backups: readonly StoredBackup[]): void {
  const earlier = backups.findLast(({ volume }) => volume !== backups.at(-1)?.volume);
  if (earlier === undefined) return;
  const [id, time] = [printable(earlier.id.slice(0, 8)), printable(earlier.time)];
  console.error(`note: the claim had another volume, last backed up at ${time}; for its data, give --snapshot ${id}`);
}

/** Retention never removes these, since they may be all that is left of the claim's data. */
function noteUnretained(backups: readonly StoredBackup[], repository: string): void {
  for (const volume of new Set(backups.map((each) => each.volume))) {
    const count = backups.filter((each) => each.volume === volume).length;
    if (count === 1 || volume === backups.at(-1)?.volume || !/^[\w-]+$/.test(volume)) continue;
    const forget = `restic -r ${shellQuote(repository)} forget --tag ${formatTag('volume', volume)} --group-by '' --keep-last 1 --prune`;
    console.error(
      `note: retention leaves ${count} backups of volume ${volume.slice(0, 8)}; to keep only its last: ${forget}`,
    );
  }
}

export async function showBackups(client: BerthClient, text: string, options: ListOptions): Promise<void> {
  const claim = parseClaim(text, options.namespace);
  const target = await chooseTarget(client, claim, { ...options, flag: '--from', to: options.from });
  const { backups, damage, node } = await fetchBackups(client, claim, target, options.node);
  const rows = backups.map(({ id, time, volumeBytes, volumeMode, volume, policy }) =>
    [
      id.slice(0, 8),
      time,
      formatAgo(time),
      volumeBytes > 0n ? formatBytes(Number(volumeBytes)) : '<unknown>',
      volumeMode,
      volume.slice(0, 8) || NONE,
      policy || NONE,
    ].map(printable),
  );
  const repository = `${target.to}/${repositoryPath(claim.namespace, claim.name)}`;
  if (rows.length === 0) console.error(`${node} finds no backups in ${repository}.`);
  process.stdout.write(formatTable(['ID', 'TIME', 'TAKEN', 'SIZE', 'MODE', 'VOLUME', 'POLICY'], rows));
  noteEarlierVolume(backups);
  noteUnretained(backups, repository);
  if (damage) refuse(printable(damage));
}
