import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { invalid, messageOf, refuse } from '../../libs/basics/errors/berth-error.ts';
import { CONTROL_PLANE_FILE, CONTROL_PLANE_REPOSITORY } from '../../libs/model/volumes/backups.ts';
import type { Access, Credentials } from '../../libs/transport/restic/access.ts';
import { type Location, parseLocation } from '../../libs/transport/restic/location.ts';
import { Repository } from '../../libs/transport/restic/repository.ts';
import { chooseSnapshot } from '../../libs/transport/restic/snapshots.ts';
import type { BackupSource, SourceOptions } from './backup-source.ts';

const NO_KEYS = { accessKeyId: '', secretAccessKey: '', sessionToken: '', region: '', certificate: '' };

function targetOf(to: string): Location {
  try {
    return parseLocation(to.replace(new RegExp(`/${CONTROL_PLANE_REPOSITORY}/*$`), ''));
  } catch (error) {
    return invalid(`the place to restore from ${messageOf(error)}`);
  }
}

function accessTo(to: string, { passphrase, bucket = NO_KEYS }: SourceOptions): Access {
  const target = targetOf(to);
  if (!passphrase) invalid("give the control plane's passphrase with --passphrase-file or $BERTH_PASSPHRASE");
  if (target.kind === 'bucket' && !(bucket.accessKeyId && bucket.secretAccessKey)) {
    invalid("give the bucket's keys in $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY");
  }
  const credentials: Credentials = { ...bucket, passphrase };
  return { target, path: CONTROL_PLANE_REPOSITORY, credentials };
}

/** The file goes from restic straight into the store, and is never on this machine's disk. */
export async function backupInRepository(to: string, options: SourceOptions): Promise<BackupSource> {
  const access = accessTo(to, options);
  async function open() {
    const folder = await mkdtemp(join(tmpdir(), 'berth-restic-'));
    const repository = new Repository({ ...access, folder, signal: new AbortController().signal });
    return { repository, close: () => rm(folder, { recursive: true, force: true }) };
  }

  const { repository, close } = await open();
  try {
    if (!(await repository.exists())) refuse(`there is no backup of a control plane in ${repository.name}`);
    const { id } = chooseSnapshot(await repository.snapshots(), options.snapshot ?? '', repository.name);
    return {
      name: `snapshot ${id.slice(0, 8)} of ${repository.name}`,
      async *open() {
        const reading = await open();
        try {
          yield* reading.repository.dump(id, CONTROL_PLANE_FILE);
        } finally {
          await reading.close();
        }
      },
    };
  } finally {
    await close();
  }
}
