import { createReadStream } from 'node:fs';
import { chmod, mkdir, open, rename, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { syncPath } from '../../../../libs/basics/files/durable-files.ts';
import { describeBytes } from '../../../../libs/model/resources/quantity.ts';
import { borrowedRoot, isDenied, removeData } from '../../system/as-root.ts';
import { namesIn } from '../../system/paths.ts';
import { IS_ROOT } from '../../system/shell.ts';
import { sizeOf, startsWithZeros } from '../drivers/block.ts';
import { isPresent, syncFileSystem } from '../tools/disk-tools.ts';
import {
  type FileTool,
  type FileToolOptions,
  LOCAL_ATTRIBUTES,
  runFileTool,
  startFileTool,
  summarizeStderr,
} from '../tools/file-tools.ts';
import { isDeviceNode, listFiles } from '../tools/list-files.ts';
import { writeAll } from './blocks/block-writer.ts';

const PIECE_BYTES = 256 * 1024;
const HEAD_BYTES = 1024 * 1024;
const NOT_EMPTY = 'it already holds data; import into a new claim';
/** In the pax header that opens an export, which is within its first two blocks. */
const MARK = { text: 'comment=berth-volume', withinBytes: 1024 };
const IS_GNU = process.platform === 'linux';
/** Any other warning from tar means that a file did not arrive intact. "file-ignored" is for sockets. */
const HARMLESS = ['file-ignored', 'timestamp', 'unknown-keyword', 'alone-zero-block'];
/** BSD's tar keeps holes and attributes unasked. */
const GNU_FLAGS = [
  ...['--sparse', '--xattrs', '--xattrs-include=*'],
  ...LOCAL_ATTRIBUTES.map((name) => `--xattrs-exclude=${name}`),
  ...HARMLESS.map((name) => `--warning=no-${name}`),
];

function startTar(args: readonly string[], gnuArgs: readonly string[], options: FileToolOptions): FileTool {
  return startFileTool(['tar', '--numeric-owner', ...(IS_GNU ? [...GNU_FLAGS, ...gnuArgs] : []), ...args], options);
}

async function succeeded(tar: FileTool): Promise<void> {
  const { code, stderr } = await tar.ended;
  // tar only warns of an attribute or an ACL that it cannot read or set.
  const errors = stderr.replace(/^tar: Removing leading .*\n/gm, '');
  if (code !== 0 || errors !== '') refuse(summarizeStderr(errors));
}

/** A folder as a tar archive, or a block volume as it is. */
export async function* archiveOf(path: string, block: boolean, signal: AbortSignal): AsyncIterable<Uint8Array> {
  if (block) return yield* createReadStream(path, { highWaterMark: PIECE_BYTES, signal });
  const flags = ['--acls', `--pax-option=${MARK.text}`];
  const tar = startTar(['--format=posix', '-c', '-f', '-', '.'], flags, { folder: path, signal });
  tar.stdin.end();
  yield* tar.stdout;
  await succeeded(tar);
}

/** Resolves to whether Berth exported the archive, and to the whole archive, with the bytes just read put back. */
async function readMark(archive: AsyncIterable<Uint8Array>): Promise<[boolean, AsyncIterable<Uint8Array>]> {
  const pieces = archive[Symbol.asyncIterator]();
  let head = Buffer.alloc(0);
  for (let next = await pieces.next(); !next.done; next = await pieces.next()) {
    head = Buffer.concat([head, next.value]);
    if (head.length >= MARK.withinBytes) break;
  }
  async function* whole(): AsyncIterable<Uint8Array> {
    yield head;
    yield* { [Symbol.asyncIterator]: () => pieces };
  }
  return [head.subarray(0, MARK.withinBytes).includes(MARK.text), whole()];
}

/** As root, tar creates device nodes. Unless the folder is mounted nodev, they would give a pod the node's disks. */
function refuseDeviceNodes(options: FileToolOptions): Promise<void> {
  return listFiles(options, (file) => {
    if (isDeviceNode(file)) refuse(`${JSON.stringify(`/${file.path}`)} is a device node`);
  });
}

/** For a folder that has been filled from outside the cluster: fails unless it is safe for a pod, and is on disk. */
export async function checkAndSync(options: FileToolOptions, isOwnFileSystem: boolean): Promise<void> {
  if ((IS_ROOT || borrowedRoot()) && !isOwnFileSystem) await refuseDeviceNodes(options);
  await syncFileSystem(options.folder);
  // A file system reports a failed write only to the first process that syncs it, which may be a neighbour. Syncing
  // each file finds that file's own errors.
  const syncEach = ['find', '.', '-type', 'f', '-readable', '-exec', 'sync', '{}', '+'];
  if (IS_GNU && !isOwnFileSystem) await runFileTool(syncEach, options);
}

interface UnpackOptions {
  readonly signal: AbortSignal;
  /** The volume is a file system that Berth has mounted, nodev, and that nobody else writes to or syncs. */
  readonly isOwnFileSystem: boolean;
}

const draftOf = (path: string): string => join(dirname(path), 'importing');

/** Frees the space of an import whose agent was killed. */
export async function dropUnfinishedImport(path: string): Promise<void> {
  if (await isPresent(draftOf(path))) await removeData(draftOf(path));
}

/** The archive is unpacked beside the empty folder and then replaces it, so an interrupted import leaves nothing. */
export async function importFolder(
  path: string,
  archive: AsyncIterable<Uint8Array>,
  { signal, isOwnFileSystem }: UnpackOptions,
): Promise<void> {
  const names = await namesIn(path).catch((error) => (isDenied(error) ? refuse(NOT_EMPTY) : Promise.reject(error)));
  if (names.length > 0) refuse(NOT_EMPTY);
  const [isExport, whole] = await readMark(archive);
  const draft = draftOf(path);
  // A foreign archive names its maker's users, and a host process without root could not use their files.
  const options = { folder: draft, signal, asAgent: !isExport };
  await removeData(draft);
  await mkdir(draft);
  await chmod(draft, (await stat(path)).mode);
  // --acls goes by users' names, which mean others on another machine. An export also has its ACLs as attributes,
  // by number. Folders get theirs last, or new files would inherit a default ACL that they never had.
  const flags = ['--delay-directory-restore', ...(isExport ? [] : ['--acls'])];
  const tar = startTar(['--ignore-zeros', '-x', '-p', '-f', '-'], flags, options);
  tar.stdout.resume();
  try {
    const fed = pipeline(whole, tar.stdin);
    // tar's own error says more than the broken pipe that follows it.
    await Promise.allSettled([fed, tar.ended]);
    await succeeded(tar);
    await fed;
    await checkAndSync(options, isOwnFileSystem);
    await rename(draft, path);
    await syncPath(dirname(path));
  } finally {
    await removeData(draft);
  }
}

/** The first mebibyte is written last, so until the import is whole the device still looks blank. */
export async function importDevice(path: string, image: AsyncIterable<Uint8Array>): Promise<void> {
  if (!(await startsWithZeros(path))) refuse(NOT_EMPTY);
  const capacityBytes = await sizeOf(path);
  const head = Buffer.alloc(Math.min(HEAD_BYTES, capacityBytes));
  const file = await open(path, 'r+');
  const writeHead = (): Promise<void> => writeAll(file, head, 0).then(() => file.sync());
  try {
    let position = 0;
    for await (const piece of image) {
      if (position + piece.length > capacityBytes)
        refuse(`the image is larger than the volume's ${describeBytes(capacityBytes)}`);
      const held = position < head.length ? Buffer.from(piece).copy(head, position) : 0;
      await writeAll(file, piece.subarray(held), position + held);
      position += piece.length;
    }
    await file.sync();
    await writeHead().catch(async (error) => {
      // The head is zeroed again, or the page cache would show an import that the disk does not have.
      head.fill(0);
      await writeHead().catch(() => {});
      throw error;
    });
  } finally {
    await file.close();
  }
}
