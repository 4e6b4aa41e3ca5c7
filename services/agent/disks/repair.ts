import { BerthError, hasCode, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import type { DiskContext } from './context.ts';
import type { CopyRecord } from './copies/records.ts';
import type { AttachedCopy } from './drivers/driver.ts';
import { checkWritable, WENT_READ_ONLY } from './drivers/file-system.ts';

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

/**
 * A failed file system takes writes again only once it is remounted, so its pods' containers are restarted. If the
 * driver cannot remount it, the fault stays until the operator acts.
 */
export async function repair(context: DiskContext, record: CopyRecord, fault: BerthError): Promise<AttachedCopy> {
  const { copies } = context;
  const { records } = copies;
  try {
    const driver = copies.driverOf(record);
    if (!(await driver.remounting?.canHelp(record))) throw fault;
    // A full disk that refuses the record must not hold up the repair.
    if (!record.isUnchecked) await records.save({ ...record, isUnchecked: true }).catch(() => {});
    context.restartUsers(record.id, `its volume failed: ${fault.message}`);
    await driver.remounting?.detach(record);
    // The check writes to the image itself, which no loop device counts.
    copies.captures.forget(record.id);
    const device = await driver.deviceOf(record);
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
