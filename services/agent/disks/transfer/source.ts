import { type BigIntStats, constants, readlinkSync } from 'node:fs';
import { type FileHandle, open, readlink, realpath, statfs } from 'node:fs/promises';
import { create } from '@bufbuild/protobuf';
import {
  type FileEntry,
  FileEntrySchema,
  type FilePiece,
  FilePieceSchema,
  type FileRange,
  FileEntry_Type as Type,
} from '../../../../gen/berth/internal/v1/transfer_pb.ts';
import { refuse } from '../../../../libs/errors/berth-error.ts';
import { sizeOf } from '../drivers/block.ts';
import { syncFileSystem } from '../tools.ts';
import { blocksOf, digestOf, hashOf, isSame, NO_BYTES, pathUnder } from './blocks.ts';
import { hasVanished, walk } from './walk.ts';

const TMPFS = 0x01021994;
const SECOND_NS = 1_000_000_000n;
/** File times come from a clock that ticks as seldom as every 10 ms. */
const TICK_NS = 20_000_000n;

/** Data to be copied, on this node or another. */
export interface Source {
  list(): AsyncIterable<FileEntry>;
  /** For each range in turn, the blocks that the asker lacks and then the digest. Nothing for a file that is gone. */
  read(ranges: readonly FileRange[]): AsyncIterable<FilePiece>;
}

function typeOf(stats: BigIntStats, path: string): Type | undefined {
  if (stats.isDirectory()) return Type.FOLDER;
  if (stats.isFile()) return Type.FILE;
  if (stats.isSymbolicLink()) return Type.SYMLINK;
  if (stats.isFIFO()) return Type.FIFO;
  // A socket means nothing without the process that made it.
  return stats.isSocket() ? undefined : refuse(`${JSON.stringify(path)} is a device node, which cannot be copied`);
}

/**
 * Returns the time before which an unchanged ctime proves an unchanged file. A write through a mapping moves the ctime
 * only if its page was clean, so every page is written back first. Where that cannot be done, nothing is proved.
 */
async function settle(top: string): Promise<bigint> {
  if (process.platform !== 'linux' || (await statfs(top)).type === TMPFS) return 0n;
  const nowNs = BigInt(Date.now()) * 1_000_000n;
  await syncFileSystem(top);
  return nowNs;
}

async function* listFolder(top: string, changing: boolean): AsyncIterable<FileEntry> {
  const settledNs = await settle(top);
  const firstPaths = new Map<bigint, string>();
  for await (const { path, stats } of walk(top, { changing })) {
    const { ino: inode, ctimeNs } = stats;
    const type = typeOf(stats, path);
    if (type === undefined) continue;
    const first = type === Type.FILE ? firstPaths.get(inode) : undefined;
    if (type === Type.FILE && first === undefined && stats.nlink > 1n) firstPaths.set(inode, path);
    const entry = create(FileEntrySchema);
    entry.path = path;
    entry.type = first === undefined ? type : Type.HARD_LINK;
    entry.mode = Number(stats.mode) & 0o7777;
    entry.uid = Number(stats.uid);
    entry.gid = Number(stats.gid);
    entry.mtimeSeconds = Number(stats.mtimeNs / 1_000n) / 1e6;
    entry.size = entry.type === Type.FILE ? stats.size : 0n;
    entry.inode = inode;
    entry.ctimeNs = ctimeNs + (ctimeNs % SECOND_NS === 0n ? 2n * SECOND_NS : TICK_NS) < settledNs ? ctimeNs : 0n;
    try {
      entry.target = type === Type.SYMLINK ? await readlink(pathUnder(top, path), 'latin1') : (first ?? '');
    } catch (error) {
      if (changing && hasVanished(error)) continue;
      throw error;
    }
    yield entry;
  }
}

/**
 * A running pod could turn a folder into a link to elsewhere on the node, or put another file in the place of the
 * listed one and later put that back, with its ctime unchanged. So what was opened is checked.
 */
async function openInside(realTop: string, { path, inode }: FileRange): Promise<FileHandle | undefined> {
  const wanted = pathUnder(realTop, path);
  try {
    const file = await open(wanted, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
    const linux = process.platform === 'linux';
    const opened = linux ? readlinkSync(`/proc/self/fd/${file.fd}`, 'buffer') : await realpath(wanted, 'buffer');
    const stats = await file.stat({ bigint: true });
    if (opened.equals(wanted) && stats.isFile() && (inode === 0n || stats.ino === inode)) return file;
    await file.close();
  } catch (error) {
    if (!hasVanished(error)) throw error;
  }
  return undefined;
}

/** `top` is a folder, or with `block` a device or image. With `changing` false, a file that vanishes is an error. */
export function openSource(top: string, block: boolean, { changing = true } = {}): Source {
  return {
    async *list() {
      if (block) yield create(FileEntrySchema, { type: Type.FILE, size: BigInt(await sizeOf(top)) });
      else yield* listFolder(top, changing);
    },
    async *read(ranges) {
      const realTop = await realpath(top);
      for (const [range, asked] of ranges.entries()) {
        const file = await (block ? open(top, 'r') : openInside(realTop, asked));
        if (file === undefined) continue;
        try {
          const hashes: Uint8Array[] = [];
          for await (const bytes of blocksOf(file, asked)) {
            const hash = hashOf(bytes);
            const index = hashes.push(hash) - 1;
            if (isSame(hash, asked.have[index] ?? NO_BYTES)) continue;
            yield create(FilePieceSchema, { range, block: index, data: hash.length ? Buffer.from(bytes) : NO_BYTES });
          }
          yield create(FilePieceSchema, { range, digest: digestOf(hashes) });
        } finally {
          await file.close();
        }
      }
    },
  };
}
