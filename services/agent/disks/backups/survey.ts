import { isUtf8 } from 'node:buffer';
import { stat } from 'node:fs/promises';
import { text } from 'node:stream/consumers';
import type { VolumeSnapshot } from '../../../../gen/berth/v1/volume_pb.ts';
import { quote } from '../../../../libs/basics/text/wording.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { parseQuantity } from '../../../../libs/model/resources/quantity.ts';
import type { BackupTags } from '../../../../libs/model/volumes/backups.ts';
import { resticFeatures } from '../../../../libs/transport/restic/program.ts';
import type { DiskContext } from '../context.ts';
import type { CopyRecord } from '../copies/records.ts';
import { sizeOf } from '../drivers/block.ts';
import { type FileToolOptions, runOnPaths, startFileTool } from '../tools/file-tools.ts';
import { listFiles } from '../tools/list-files.ts';

const MIB = 2 ** 20;
/** For a plain folder that has outgrown its claim: what a file system needs beyond the files. */
const OVERHEAD = { share: 1.25, bytes: 16 * MIB };

export interface Survey {
  /** The folder or device to read. */
  readonly path: string;
  /** What restic will read, with holes. */
  readonly totalBytes: number;
  readonly tags: Partial<BackupTags>;
  readonly warning?: string;
}

/** A time by this node's clock, and one by the controller's, from before the snapshot was taken. The earlier counts. */
async function beganAtMs(snapshot: VolumeSnapshot, device: string): Promise<number> {
  return Math.min((await stat(device)).birthtimeMs || Infinity, Date.parse(metaOf(snapshot).creationTimestamp));
}

/** An old restic changes a link's target if that is not UTF-8. It is no reason to go without a backup of all the rest. */
async function warningOfLinks(options: FileToolOptions): Promise<string | undefined> {
  const find = startFileTool(['find', '.', '-type', 'l', '-lname', '*[! -~]*', '-printf', '/%P\\0%l\\0'], options);
  find.stdin.end();
  const fields = (await text(find.stdout.setEncoding('latin1'))).split('\0').map((each) => Buffer.from(each, 'latin1'));
  await find.ended;
  const link = fields.find((_, index) => index % 2 === 0 && !isUtf8(fields[index + 1] ?? Buffer.alloc(0)));
  if (link === undefined || (await resticFeatures()).keepsRawLinks) return undefined;
  return `the target of the link ${quote(link.toString())} is not UTF-8, and is kept as it is only by restic 0.16 or later`;
}

/** Looks at a snapshot, and makes it ready to be backed up. Call it with the snapshot's lock held. */
export async function survey(
  { copies }: DiskContext,
  { snapshot, record }: { snapshot: VolumeSnapshot; record: CopyRecord },
  signal: AbortSignal,
): Promise<Survey> {
  const { path } = await copies.attach(record);
  if (record.block) {
    const totalBytes = await sizeOf(path);
    return { path, totalBytes, tags: { mode: 'Block', size: String(totalBytes) } };
  }
  const device = await copies.driverOf(record).deviceOf(record);
  const unsettledFromMs = device ? await beganAtMs(snapshot, device) : Infinity;
  const unsettled: string[] = [];
  const linked = new Set<string>();
  let [entries, links, totalBytes, usedBytes] = [0, 0, 0, 0];
  await listFiles({ folder: path, signal }, (file) => {
    // restic passes over sockets.
    if (file.path !== '' && file.type !== 's') entries++;
    if (file.type === 'l') links++;
    if (file.type !== 'f' || linked.has(file.inode)) return;
    if (file.links > 1) linked.add(file.inode);
    totalBytes += file.bytes;
    usedBytes += file.usedBytes;
    if (1_000 * Number(file.ctime) >= unsettledFromMs) unsettled.push(file.path);
  });
  // A file that was written as the snapshot was taken can have its new times without its new data. If it never changed
  // again, later backups would trust this one's. So it gets another ctime here, and the next backup reads it anew.
  await runOnPaths(['touch', '-a', '-c', '--'], unsettled, { folder: path, signal });

  const claimed = parseQuantity(snapshot.status?.restoreSize ?? '0');
  const size = usedBytes > claimed ? Math.ceil((usedBytes * OVERHEAD.share + OVERHEAD.bytes) / MIB) * MIB : claimed;
  const { uid, gid, mode } = await stat(path);
  const tags = {
    mode: 'Filesystem',
    size: String(size),
    fs: device && (record.fsType || 'ext4'),
    root: `${uid}:${gid}:${(mode & 0o7777).toString(8)}`,
    holes: totalBytes > usedBytes ? String(totalBytes - usedBytes) : '',
    empty: entries === 0 ? 'true' : '',
  };
  return { path, totalBytes, tags, warning: links > 0 ? await warningOfLinks({ folder: path, signal }) : undefined };
}
