import { mkdir, open } from 'node:fs/promises';
import { join } from 'node:path';
import type { GetRestoreWorkResponse } from '../../../../gen/berth/internal/v1/backup_access_pb.ts';
import { BerthError, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { describeBytes, formatBytes } from '../../../../libs/model/resources/quantity.ts';
import { BLOCK_FILE, readBytesTag, readTag } from '../../../../libs/model/volumes/backups.ts';
import { findRestic, NOT_INSTALLED, resticFeatures } from '../../../../libs/transport/restic/program.ts';
import { chooseSnapshot, type Snapshot } from '../../../../libs/transport/restic/snapshots.ts';
import { borrowedRoot } from '../../system/as-root.ts';
import { IS_ROOT } from '../../system/shell.ts';
import type { DiskContext } from '../context.ts';
import type { CopyRecord } from '../copies/records.ts';
import { freeBytesAt } from '../drivers/allocate.ts';
import { sizeOf } from '../drivers/block.ts';
import { runFileTool } from '../tools/file-tools.ts';
import { checkAndSync, importDevice } from '../transfer/archive.ts';
import { confine } from './confinement.ts';
import { checkOneOwner, restoreOwners } from './owners.ts';
import type { OpenRepository } from './repositories.ts';

const HEAD_BYTES = 2 ** 20;
/** Holes that are a smaller share of the volume than this are restored as zeros. */
const HOLES_MIN_SHARE = 0.01;
const ROOT_TAG = /^(\d{1,10}):(\d{1,10}):([0-7]{1,4})$/;

export interface Restoring extends OpenRepository {
  readonly record: CopyRecord;
  readonly work: GetRestoreWorkResponse;
  readonly signal: AbortSignal;
}

interface Destination {
  readonly path: string;
  /** Berth has mounted it, nodev. */
  readonly isOwnFileSystem: boolean;
}

function checkFits({ id, tags }: Snapshot, bytes: number): void {
  const size = readBytesTag(tags, 'size');
  if (size <= bytes) return;
  refuse(`backup ${id.slice(0, 8)} needs a claim of ${formatBytes(size)}, and this one has ${formatBytes(bytes)}`);
}

async function restoreDevice({ repository, scratch }: Restoring, snapshot: Snapshot, path: string): Promise<void> {
  checkFits(snapshot, await sizeOf(path));
  // An earlier try may have got as far as the head, which would pass for someone's data.
  const device = await open(path, 'r+');
  await device.write(Buffer.alloc(Math.min(HEAD_BYTES, await sizeOf(path)))).finally(() => device.close());
  async function* image(): AsyncIterable<Uint8Array> {
    let bytes = 0;
    for await (const piece of repository.dump(snapshot.id, BLOCK_FILE, { scratch })) {
      bytes += piece.length;
      yield piece;
    }
    const size = readBytesTag(snapshot.tags, 'size');
    if (bytes !== size) refuse(`the backup's ${BLOCK_FILE} has ${bytes} bytes, and should have ${size}`);
  }
  await importDevice(path, image());
}

/** Has restic write the files into `to`. */
async function extract(restoring: Restoring, id: string, to: Destination, sparse: boolean): Promise<void> {
  const { repository, scratch: top, work } = restoring;
  const [scratch, root] = [join(top, 'restic'), join(top, 'root')];
  for (const folder of [scratch, root]) await mkdir(folder);
  const local = repository.name.startsWith('/') ? [repository.name] : [];
  const readable = [findRestic() ?? refuse(NOT_INSTALLED), ...local];
  const writable = [to.path, scratch, ...local.map((folder) => join(folder, 'locks'))];
  // An agent that has mounted the volume is known to be able to.
  const wrapper = work.repository?.untrusted || to.isOwnFileSystem ? confine({ root, readable, writable }) : [];
  const onFileError = (path: string, why: string): BerthError | undefined =>
    why.includes(`${to.path}/`) ||
    /no space left|not permitted|not supported|read-only file|file exists|file name too long/.test(why)
      ? new BerthError('FailedPrecondition', `cannot write ${path}: ${why}`)
      : undefined;
  await repository.restore(id, to.path, { scratch, wrapper, sparse, onFileError });
}

/** An old restic fills holes with zeros, so it restores beside the volume if there is room, and `cp` makes them again. */
async function restoreFiles(restoring: Restoring, { id, tags }: Snapshot, to: Destination): Promise<void> {
  const { scratch, record, signal } = restoring;
  const holes = readBytesTag(tags, 'holes');
  if (holes < record.bytes * HOLES_MIN_SHARE) return extract(restoring, id, to, false);
  if ((await resticFeatures()).restoresHoles) return extract(restoring, id, to, true);
  if (2 * (record.bytes + holes) > (await freeBytesAt(scratch))) {
    return extract(restoring, id, to, false).catch((error) => {
      if (!/^cannot write .*no space left/.test(error.message)) throw error;
      refuse(`its files have ${describeBytes(holes)} of holes, which fit only with restic 0.15 or later`);
    });
  }
  const staging = join(scratch, 'staging');
  await mkdir(staging);
  await extract(restoring, id, { ...to, path: staging }, false);
  const copy = ['cp', '--archive', '--preserve=xattr', '--sparse=always', '--no-target-directory', '.', to.path];
  await runFileTool(copy, { folder: staging, signal, asAgent: true });
}

async function restoreFolder(restoring: Restoring, snapshot: Snapshot, to: Destination): Promise<void> {
  const { repository, scratch, signal } = restoring;
  const tools = { folder: to.path, signal };
  const hasFiles = readTag(snapshot.tags, 'empty') === '';
  const usesEngine = !IS_ROOT && borrowedRoot() !== undefined;
  if (hasFiles && !IS_ROOT && !usesEngine) await checkOneOwner(repository.files(snapshot.id, scratch));
  if (hasFiles) await restoreFiles(restoring, snapshot, to);
  await checkAndSync({ ...tools, asAgent: true }, to.isOwnFileSystem);
  const [, uid, gid, mode = '777'] = ROOT_TAG.exec(readTag(snapshot.tags, 'root')) ?? [];
  const top = await open(to.path, 'r');
  try {
    if (IS_ROOT && uid) await top.chown(Number(uid), Number(gid));
    await top.chmod(Number.parseInt(mode, 8));
    await top.sync();
  } finally {
    await top.close();
  }
  if (!usesEngine) return;
  if (hasFiles) await restoreOwners(repository.files(snapshot.id, scratch), tools);
  if (uid) await runFileTool(['chown', `+${uid}:+${gid}`, '.'], tools);
  await runFileTool(['sync', '-f', '.'], tools);
}

/** Fills a place from a backup, and puts it on disk. Each try starts from an empty place. Call it with the lock held. */
export async function restoreBackup({ copies }: DiskContext, restoring: Restoring): Promise<void> {
  const { repository, scratch, record, work } = restoring;
  if (!(await repository.exists())) refuse(`there is no backup in ${repository.name}`);
  const snapshot = chooseSnapshot(await repository.snapshots(scratch), work.snapshot, repository.name);
  const mode = readTag(snapshot.tags, 'mode') === 'Block' ? 'Block' : 'Filesystem';
  if (record.block !== (mode === 'Block')) refuse(`backup ${snapshot.id.slice(0, 8)} needs the volumeMode ${mode}`);
  if (!record.block) checkFits(snapshot, record.bytes);
  if (!record.block && work.repository?.untrusted && !IS_ROOT) {
    refuse("only an agent that is root can confine a restore from a tenant's bucket");
  }
  const driver = copies.driverOf(record);
  await driver.create(record);
  const { path } = await copies.attach(record);
  if (record.block) return restoreDevice(restoring, snapshot, path);
  const isOwnFileSystem = await copies.fileSystems.isMounted(record);
  try {
    await restoreFolder(restoring, snapshot, { path, isOwnFileSystem });
  } catch (error) {
    // Here a device node would be live, and the files take room that is not the volume's own.
    if (!isOwnFileSystem) await driver.create(record);
    throw error;
  }
}
