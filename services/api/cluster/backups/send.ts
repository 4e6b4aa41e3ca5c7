import { createHash, randomUUID } from 'node:crypto';
import { join } from 'node:path';
import type { Backup } from '../../../../gen/berth/v1/backup_policy_pb.ts';
import { hasCode, messageOf, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { controllerOf, metaOf, siblingKey } from '../../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../../libs/model/tenants/namespaces.ts';
import {
  CONTROL_PLANE_FILE,
  CONTROL_PLANE_REPOSITORY,
  credentialsOf,
  formatTag,
  formatTags,
} from '../../../../libs/model/volumes/backups.ts';
import { readBackup } from '../../../../libs/transport/backup/file.ts';
import type { Credentials } from '../../../../libs/transport/restic/access.ts';
import { parseLocation } from '../../../../libs/transport/restic/location.ts';
import { findRestic } from '../../../../libs/transport/restic/program.ts';
import { Repository } from '../../../../libs/transport/restic/repository.ts';
import { chooseSnapshot } from '../../../../libs/transport/restic/snapshots.ts';
import { isTargetHeld, readRestore, TARGET_HELD } from '../../../../libs/transport/store/restores.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import type { BackupWriter } from './backup-file.ts';

interface SendContext {
  readonly store: Store;
  readonly home: string;
  readonly writeFile: BackupWriter;
  readonly signal: AbortSignal;
}

interface Sent {
  readonly snapshot: string;
  readonly dataTime: string;
  readonly totalBytes: bigint;
  /** Unknown for a snapshot that an earlier run saved. */
  readonly addedBytes?: bigint;
}

/** The bucket's keys are the target's, and the passphrase is the control plane's own. */
async function credentialsFor(backup: Backup, store: Store): Promise<Credentials> {
  async function read(name = ''): Promise<Credentials> {
    const secret = await store.getObject(kinds.Secret, siblingKey(backup, name));
    return credentialsOf(name, (secret ?? refuse(`there is no Secret ${name}`)).data);
  }
  const { namespace } = metaOf(backup);
  // The namespace may have been given to a tenant since the Backup, or its policy, was admitted.
  if (ownerOf(await store.getObject(kinds.Namespace, namespace)) !== '') {
    refuse(`the control plane is not backed up from ${namespace}, which is a tenant's namespace`);
  }
  const { target, controlPlane } = backup.spec ?? {};
  const [ofTarget, { passphrase }] = await Promise.all([read(target?.secretName), read(controlPlane?.secretName)]);
  if (passphrase === ofTarget.passphrase) {
    refuse(
      `the Secrets ${controlPlane?.secretName} and ${target?.secretName} have the same passphrase. Nodes are given the ` +
        "volumes' passphrase, and whoever can read the control plane's backup owns the cluster",
    );
  }
  return { ...ofTarget, passphrase };
}

/** Reads the file back from the repository. A snapshot whose file is not whole is removed. */
async function verify(repository: Repository, snapshot: string): Promise<Sent> {
  let totalBytes = 0n;
  let dataTime = '';
  async function* counted(): AsyncIterable<Buffer> {
    for await (const piece of repository.dump(snapshot, CONTROL_PLANE_FILE)) {
      totalBytes += BigInt(piece.length);
      yield piece;
    }
  }
  try {
    for await (const record of readBackup(counted())) if (record.case === 'header') dataTime = record.value.time;
  } catch (error) {
    if (hasCode(error, 'DataLoss', 'InvalidArgument')) await repository.remove(snapshot);
    throw error;
  }
  return { snapshot, dataTime, totalBytes };
}

async function applyRetention(repository: Repository, { spec }: Backup, policy: string, own: string): Promise<string> {
  if (policy === '' || spec?.retention === undefined) return '';
  try {
    if ((await repository.forget(formatTag('policy', policy), spec.retention, own)) > 0) await repository.prune();
    return '';
  } catch (error) {
    return `old backups were not removed: ${messageOf(error)}`;
  }
}

/**
 * Streams a backup file into restic, so that it is never on this machine's disk and unchanged slugs are not sent again.
 * It is safe to repeat: a whole snapshot that an earlier run of this Backup saved is taken as the result.
 */
export async function sendControlPlane(backup: Backup, { store, home, writeFile, signal }: SendContext) {
  if (!findRestic()) refuse('restic is not installed where api runs');
  if (isTargetHeld(await readRestore(store), backup.spec?.target?.to)) refuse(TARGET_HELD);
  const { uid } = metaOf(backup);
  const owner = controllerOf(metaOf(backup));
  const policy = owner?.kind === kinds.BackupPolicy.name ? siblingKey(backup, owner.name) : '';
  const ownTag = formatTag('backup', uid);
  const repository = new Repository({
    target: parseLocation(backup.spec?.target?.to ?? ''),
    path: CONTROL_PLANE_REPOSITORY,
    credentials: await credentialsFor(backup, store),
    folder: join(
      home,
      'api',
      'restic',
      createHash('sha256')
        .update(backup.spec?.target?.to ?? '')
        .digest('hex'),
    ),
    signal,
  });

  async function findWhole(): Promise<Sent | undefined> {
    const own = (await repository.snapshots()).snapshots.filter(({ tags }) => tags.includes(ownTag));
    for (const { id } of own) {
      try {
        return await verify(repository, id);
      } catch (error) {
        if (!hasCode(error, 'DataLoss', 'InvalidArgument')) throw error;
      }
    }
    return undefined;
  }

  async function send(): Promise<Sent> {
    const source = { name: CONTROL_PLANE_FILE, open: () => writeFile({ signal }) };
    // A replica that has lost the lease removes what it saved, and must leave what its successor saved.
    const uniqueTag = `berth-attempt=${randomUUID()}`;
    const saved = await repository.backup({ source, uniqueTag, tags: formatTags({ backup: uid, policy }) });
    const { id } = chooseSnapshot(await repository.snapshots(), saved.snapshot, repository.name);
    return { ...(await verify(repository, id)), addedBytes: BigInt(saved.addedBytes) };
  }

  const earlier = (await repository.ensure()) ? undefined : await findWhole();
  const { dataTime, ...sent } = earlier ?? (await send());
  const warning = await applyRetention(repository, backup, policy, ownTag);
  return { dataTime, warning, claims: [{ ...sent, doneBytes: sent.totalBytes }] };
}
