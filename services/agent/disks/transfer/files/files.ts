import { randomInt } from 'node:crypto';
import { stat, utimes } from 'node:fs/promises';
import { dirname } from 'node:path';
import { BeginPass_Method as Method, type SourceOffer } from '../../../../../gen/berth/internal/v1/transfer_pb.ts';
import { BerthError } from '../../../../../libs/basics/errors/berth-error.ts';
import { borrowedRoot } from '../../../system/as-root.ts';
import { IS_ROOT } from '../../../system/shell.ts';
import { syncFileSystem } from '../../tools/disk-tools.ts';
import { type FileToolOptions, runFileTool, runOnPaths } from '../../tools/file-tools.ts';
import { listFiles } from '../../tools/list-files.ts';
import { type ChangeList, finishPass, type LatestFile, type PassReceiver, receiveChanges } from '../pass.ts';
import { LOCK, receiveWithRsync } from './rsync.ts';

/** Syncs a file and drops its pages, so that what is read next comes from the disk. */
const EVICT =
  'for file; do dd of="$file" count=0 conv=notrunc,nocreat,fdatasync oflag=nocache status=none || exit; done';
/** Without root, rsync cannot fill a read-only folder. So all is writable while it runs, and is made read-only after. */
const MAKE_WRITABLE = ['find', '.', '!', '-type', 'l', '!', '-perm', '-u+w', '-exec', 'chmod', 'u+w', '{}', '+'];

interface FileReceiverOptions {
  readonly empty: boolean;
  /** When an earlier agent began to fill the folder, if one did. */
  readonly writtenSinceMs?: number;
  /** True if the folder is mounted nodev. Anywhere else a device node would give a pod one of this node's devices. */
  readonly takesDeviceNodes: boolean;
  readonly source: Pick<SourceOffer, 'uid' | 'gid'>;
}

/** Without root, every pod runs as its agent's user. Such files go to this agent's user, if it has no root either. */
function ownerFlags({ uid, gid }: FileReceiverOptions['source']): string[] {
  if (IS_ROOT || uid === 0) return [];
  return [`--usermap=${uid}:${process.getuid?.()}`, `--groupmap=${gid}:${process.getgid?.()}`];
}

function cannotArrive(path: string, why: string): never {
  throw new BerthError('Unimplemented', `${JSON.stringify(Buffer.from(path, 'latin1').toString())} ${why}`);
}

/** A file system silently cuts a time down to the latest that it can hold, so the time is tried on the folder above. */
async function checkTime(folder: string, { path, mtimeSeconds }: LatestFile): Promise<void> {
  if (mtimeSeconds < 2 ** 31) return;
  const top = dirname(folder);
  await utimes(top, mtimeSeconds, mtimeSeconds);
  const { mtimeMs } = await stat(top);
  await utimes(top, new Date(), new Date());
  if (mtimeMs < 1000 * (mtimeSeconds - 1)) cannotArrive(path, 'has a later time than the file system here can hold');
}

async function makeReadOnly(paths: readonly string[], options: FileToolOptions): Promise<void> {
  if (paths.length === 0) return;
  const [wanted, found] = [new Set(paths), [] as string[]];
  // Under a running pod, one of them may have gone or become a link, which chmod would follow.
  await listFiles(options, ({ path, type }) => type !== 'l' && wanted.has(path) && found.push(path));
  await runOnPaths(['chmod', 'u-w'], found, options);
}

/** Removes or marks whatever in the copy rsync would wrongly take to be up to date. */
async function prepare(changes: ChangeList, unprovedSinceMs: number, options: FileToolOptions): Promise<void> {
  if (!changes.unknown && !changes.paths?.length && unprovedSinceMs === Number.POSITIVE_INFINITY) return;
  if (unprovedSinceMs !== Number.POSITIVE_INFINITY) await runFileTool([...LOCK, 'true'], options);
  const changed = new Set(changes.paths);
  const [unproved, linked, stale]: [string[], string[], string[]] = [[], [], []];
  await listFiles(options, ({ path, type, links, mtime }) => {
    // rsync gives a file the source's mtime only once it is synced.
    if (type === 'f' && Number(mtime) * 1000 >= unprovedSinceMs) unproved.push(path);
    if (type === 'd' || !(changes.unknown || changed.has(path))) return;
    if (links > 1) linked.push(path);
    else if (type === 'f') stale.push(path);
  });
  await runOnPaths(['sh', '-c', EVICT, 'sh'], unproved, options);
  // rsync writes in place, so a hard-linked file would also change under names that are no longer its own.
  await runOnPaths(['rm', '-f'], linked, options);
  // A random mtime cannot match the source's, and so makes rsync compare the content.
  await runOnPaths(['touch', '-c', '-d', `@${randomInt(1e8, 2e8)}.${randomInt(1e8, 1e9)}`], stale, options);
}

/** Makes a folder equal to the source's. */
export function createFileReceiver(folder: string, given: FileReceiverOptions): PassReceiver {
  let { empty, writtenSinceMs: unprovedSinceMs = Number.POSITIVE_INFINITY } = given;
  let since = '';
  return {
    async pull(link, { sealedBy, isSnapshot, bytesPerSecond, progress, signal }) {
      const hasRoot = IS_ROOT || borrowedRoot() !== undefined;
      const pass = { method: Method.FILES, since, empty, sealedBy, bytesPerSecond, listsReadOnly: !hasRoot };
      await link.send({ case: 'begin', value: pass });
      const changes = await receiveChanges(link);
      if (changes.deviceNode && !given.takesDeviceNodes) {
        cannotArrive(changes.deviceNode, 'is a device node, which a plain folder or a mount point refuses');
      }
      await checkTime(folder, changes.latest);
      progress.totalBytes = changes.bytes;
      if (!empty && !hasRoot) await runFileTool(MAKE_WRITABLE, { folder, signal });
      if (!empty) await prepare(changes, unprovedSinceMs, { folder, signal });
      const flags = [...ownerFlags(given.source), ...(given.takesDeviceNodes ? [] : ['--no-devices'])];
      if (!hasRoot) flags.push('--chmod=u+w');
      // File times lag the clock, by up to two seconds on some file systems.
      [since, empty, unprovedSinceMs] = [changes.version, false, Date.now() - 2_000];
      await receiveWithRsync(link, {
        folder,
        signal,
        flags,
        changing: !sealedBy && !isSnapshot,
        onReceive(bytes) {
          progress.sentBytes += bytes;
          progress.checkedBytes = Math.min(progress.totalBytes, progress.checkedBytes + bytes);
        },
      });
      await makeReadOnly(changes.readOnly, { folder, signal });
      await syncFileSystem(folder);
      [unprovedSinceMs, progress.checkedBytes] = [Number.POSITIVE_INFINITY, progress.totalBytes];
      await finishPass(link);
    },
  };
}
