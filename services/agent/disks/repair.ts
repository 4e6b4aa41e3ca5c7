import { dirname } from 'node:path';
import { BerthError, hasCode, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import type { DiskContext } from './context.ts';
import type { CopyRecord } from './copies/records.ts';
import { freeBytesAt } from './drivers/allocate.ts';
import type { AttachedCopy } from './drivers/driver.ts';
import { checkWritable, WENT_READ_ONLY } from './drivers/file-system.ts';

/** A sparse image that cannot be allocated is used again once its disk has this much free. */
const SPARSE_FREE_MIN_BYTES = 32 * 1024 * 1024;

/** Whether it has a file system that should not be read-only. */
export function takesWrites(record: CopyRecord | undefined): boolean {
  return record?.stage === 'ready' && !record.block && !record.move && !record.mountOptions.includes('ro');
}

/** Fails as DataLoss if the copy has stopped taking writes. */
export async function attachWritable({ copies }: DiskContext, record: CopyRecord): Promise<AttachedCopy> {
  if (record.isUnchecked && takesWrites(record)) throw new BerthError('DataLoss', WENT_READ_ONLY);
  const attached = await copies.attach(record);
  if (takesWrites(record)) await checkWritable(attached);
  return attached;
}

/** While the disk under a sparse image is full, its pod is better off reading than restarted. */
async function checkFreeSpace({ copies }: DiskContext, record: CopyRecord): Promise<void> {
  await copies.directories.keepAllocated(record).catch(async (error) => {
    if (!hasCode(error, 'ResourceExhausted')) return;
    const image = await copies.directories.deviceOf(record);
    if (image && (await freeBytesAt(dirname(image))) < SPARSE_FREE_MIN_BYTES) throw error;
  });
}

/**
 * A file system that has failed takes writes again only once it is mounted anew, so its pods' containers are
 * restarted. A folder is on a file system that is not Berth's to mount, and waits for the operator.
 */
export async function repair(context: DiskContext, record: CopyRecord, fault: BerthError): Promise<AttachedCopy> {
  const { copies } = context;
  const { records } = copies;
  const isImage = record.type === 'Directory';
  if (!record.block && !record.isUnchecked && !(await copies.fileSystems.isMounted(record)) && !isImage) throw fault;
  try {
    const isFolder =
      isImage &&
      (await copies.directories.deviceOf(record).then(
        (image) => !image,
        () => false,
      ));
    if (isFolder) throw fault;
    if (isImage) await checkFreeSpace(context, record);
    // A full disk that refuses the record must not hold up the repair.
    if (!record.isUnchecked) await records.save({ ...record, isUnchecked: true }).catch(() => {});
    context.restartUsers(record.id, `its volume failed: ${fault.message}`);
    await (isImage ? copies.directories.detach(record) : copies.fileSystems.unmount(record));
    const device = await copies.driverOf(record).deviceOf(record);
    if (device && !record.block) await copies.fileSystems.repair(record, device);
    const checked = { ...record, isUnchecked: undefined };
    if (records.get(record.id)?.isUnchecked) await records.save(checked);
    const attached = await attachWritable(context, checked);
    context.log.warn({ volume: record.id }, 'file system repaired and mounted anew');
    return attached;
  } catch (cause) {
    if (cause === fault || hasCode(cause, 'DataLoss')) throw cause;
    throw new BerthError('DataLoss', `${fault.message}, and cannot be repaired yet: ${messageOf(cause)}`, { cause });
  }
}
