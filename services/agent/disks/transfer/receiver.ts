import { constants } from 'node:fs';
import { chmod, lchown, link, lstat, lutimes, mkdir, open, rm, symlink } from 'node:fs/promises';
import { type FileEntry, FileEntry_Type as Type } from '../../../../gen/berth/internal/v1/transfer_pb.ts';
import { sleep } from '../../../../libs/async/wait.ts';
import { BerthError, refuse } from '../../../../libs/errors/berth-error.ts';
import { describeBytes } from '../../../../libs/resources/quantity.ts';
import { syncPath } from '../../../../libs/service/sync-path.ts';
import { sizeOf } from '../drivers/block.ts';
import { run, syncFileSystem } from '../tools.ts';
import { pathUnder } from './blocks.ts';
import { type FetchOptions, fetchContents, type WantedFile } from './fetch.ts';
import type { Source } from './source.ts';
import { walk } from './walk.ts';

const IS_ROOT = process.getuid?.() === 0;

export interface Progress {
  /** Of the files that this pass has to look at. */
  totalBytes: number;
  checkedBytes: number;
  sentBytes: number;
  /** Blocks written, and entries made, resized, removed or found gone. */
  changes: number;
}

interface PullOptions {
  readonly signal: AbortSignal;
  readonly bytesPerSecond?: number;
  /** The source is sealed, so nothing may be skipped. */
  readonly exact?: boolean;
  /** Kept up to date as the pass goes. */
  readonly progress?: Progress;
}

/** An entry that is here, with the source's inode and ctime once it has been verified. */
interface Known {
  readonly type: Type;
  target?: string;
  inode?: bigint;
  ctimeNs?: bigint;
}

export const noProgress = (): Progress => ({ totalBytes: 0, checkedBytes: 0, sentBytes: 0, changes: 0 });
const parentOf = (path: string): string => path.slice(0, path.lastIndexOf('/'));

/** Lets `bytes` pass at the given rate. Time spent idle earns no burst. */
function createPacer(bytesPerSecond: number, signal: AbortSignal): (bytes: number) => Promise<void> {
  let freeAtMs = 0;
  return async (bytes) => {
    if (bytesPerSecond === 0) return;
    freeAtMs = Math.max(freeAtMs, performance.now() - 50) + (1000 * bytes) / bytesPerSecond;
    if (freeAtMs > performance.now()) await sleep(freeAtMs - performance.now(), signal);
  };
}

/**
 * Makes a folder or a device equal to a source, in passes. A pass reads only the files that have changed since it last
 * verified them. That memory is all that a crash loses: the next pass then compares every block, and sends few.
 */
export class Receiver {
  readonly #top: string;
  readonly #block: boolean;
  #known: Map<string, Known> | undefined;

  constructor(top: string, block: boolean) {
    [this.#top, this.#block] = [top, block];
  }

  /** When it resolves, the copy is on disk. */
  async pull(source: Source, options: PullOptions): Promise<Progress> {
    const { signal, progress = noProgress() } = options;
    const pace = createPacer(options.bytesPerSecond ?? 0, signal);
    const fetching: FetchOptions = {
      signal,
      onBlock(bytes) {
        progress.changes++;
        progress.sentBytes += bytes;
        return pace(bytes);
      },
      onChecked(bytes) {
        progress.checkedBytes += bytes;
      },
    };
    const fetch = async (files: readonly WantedFile[]): Promise<Set<string>> => {
      progress.totalBytes = files.reduce((sum, { entry }) => sum + Number(entry.size), 0);
      const vanished = await fetchContents(this.#top, { source, files }, fetching);
      const [first] = vanished;
      if (first !== undefined && (options.exact || this.#block))
        refuse(`${JSON.stringify(first)} went while it was read`);
      progress.changes += vanished.size;
      return vanished;
    };
    await (this.#block ? this.#pullDevice(source, fetch) : this.#pullFolder(source, fetch, progress));
    return progress;
  }

  async #pullDevice(source: Source, fetch: (files: WantedFile[]) => Promise<unknown>): Promise<void> {
    const entries: FileEntry[] = [];
    for await (const entry of source.list()) entries.push(entry);
    const [entry] = entries;
    if (entry?.path !== '' || entry.type !== Type.FILE) refuse('the source is not a block volume');
    const room = await sizeOf(this.#top);
    if (room < entry.size) refuse(`${describeBytes(Number(entry.size))} do not fit in ${describeBytes(room)}`);
    await fetch([{ entry, fresh: false }]);
    await syncPath(this.#top);
  }

  async #pullFolder(source: Source, fetch: (files: WantedFile[]) => Promise<Set<string>>, progress: Progress) {
    const known = this.#known ?? (await this.#takeStock());
    // A pass that fails part of the way leaves more here than it knows of.
    this.#known = undefined;
    const { changed, folders, gone } = await this.#compare(source, known);
    if (!IS_ROOT) for (const [path, { type }] of known) if (type === Type.FOLDER) await chmod(this.#at(path), 0o700);
    // Contents go before their folders.
    for (const path of gone.sort().reverse()) {
      await rm(this.#at(path), { recursive: known.get(path)?.type === Type.FOLDER });
      known.delete(path);
      progress.changes++;
    }
    const files: WantedFile[] = [];
    for (const entry of changed) {
      const fresh = !known.has(entry.path);
      if (entry.type === Type.FILE) files.push({ entry, fresh });
      if ((await this.#make(entry, fresh)) || fresh) progress.changes++;
      known.set(entry.path, { type: entry.type });
    }
    const vanished = await fetch(files);
    for (const entry of changed) {
      if (entry.type !== Type.FOLDER && entry.type !== Type.HARD_LINK) await this.#copyAttributes(entry);
      const { path, type, target, inode, ctimeNs } = entry;
      known.set(path, { type, target, inode, ctimeNs: vanished.has(path) ? 0n : ctimeNs });
    }
    const touched = new Set([...gone.map(parentOf), ...changed.flatMap(({ path }) => [path, parentOf(path)])]);
    for (const entry of folders.reverse()) if (!IS_ROOT || touched.has(entry.path)) await this.#copyAttributes(entry);
    await syncFileSystem(this.#top);
    this.#known = known;
  }

  #at(path: string): Buffer {
    return pathUnder(this.#top, path);
  }

  /** What an earlier try left. Only folders and files with one name are worth keeping. */
  async #takeStock(): Promise<Map<string, Known>> {
    const known = new Map<string, Known>();
    for await (const { path, stats } of walk(this.#top)) {
      const isLoneFile = stats.isFile() && stats.nlink === 1n;
      known.set(path, { type: stats.isDirectory() ? Type.FOLDER : isLoneFile ? Type.FILE : Type.UNSPECIFIED });
    }
    return known;
  }

  /** Sorts the source's entries. An entry that has to be made anew is both gone and changed. */
  async #compare(source: Source, known: ReadonlyMap<string, Known>) {
    const [changed, folders]: [FileEntry[], FileEntry[]] = [[], []];
    const types = new Map<string, Type>();
    const [kept, replaced] = [new Set<string>(), new Set<string>()];
    for await (const entry of source.list()) {
      const { path, type, inode, ctimeNs, target } = entry;
      // Each entry lies in a listed folder, never under a link, so none can be written outside the volume.
      const isInside = path === '' ? type === Type.FOLDER : /^\/.*(?<!\/|\/\.|\/\.\.)$/s.test(path);
      const isPlaced = path === '' || types.get(parentOf(path)) === Type.FOLDER;
      const isLinkable = type !== Type.HARD_LINK || types.get(target) === Type.FILE;
      if (!isInside || !isPlaced || !isLinkable || types.has(path) || /[\u0100-\uffff]/.test(path)) {
        throw new BerthError('DataLoss', `the source listed ${JSON.stringify(path)} out of place`);
      }
      types.set(path, type);
      const before = known.get(path);
      const isSameKind = before?.type === type;
      const isCurrent = isSameKind && ctimeNs !== 0n && before.ctimeNs === ctimeNs && before.inode === inode;
      if (type === Type.FOLDER) folders.push(entry);
      const isOrphaned = type === Type.HARD_LINK && replaced.has(target);
      if (isCurrent && before.target === target && !isOrphaned) {
        kept.add(path);
        continue;
      }
      changed.push(entry);
      if (isSameKind && !isOrphaned && (await this.#canMend(entry, before))) kept.add(path);
      else if (type === Type.FILE) replaced.add(path);
    }
    if (!types.has('')) throw new BerthError('DataLoss', 'the source listed nothing');
    return { changed, folders, gone: [...known.keys()].filter((path) => !kept.has(path)) };
  }

  /** A file is mended in place, unless it has other names here that are no longer its own. */
  async #canMend({ path, type, target, inode }: FileEntry, before: Known): Promise<boolean> {
    if (type !== Type.FILE) return type === Type.FOLDER || before.target === target;
    return before.inode === inode || (await lstat(this.#at(path))).nlink === 1;
  }

  /** Resolves to whether a file's size changed. */
  async #make({ path, type, size, target }: FileEntry, fresh: boolean): Promise<boolean> {
    const at = this.#at(path);
    if (type === Type.FILE) {
      if (!fresh && !IS_ROOT) await chmod(at, 0o600);
      const file = await open(at, fresh ? 'wx' : constants.O_WRONLY | constants.O_NOFOLLOW, 0o600);
      try {
        const isResized = fresh || (await file.stat()).size !== Number(size);
        if (isResized) await file.truncate(Number(size));
        return isResized;
      } finally {
        await file.close();
      }
    }
    if (!fresh) return false;
    if (type === Type.SYMLINK) await symlink(Buffer.from(target, 'latin1'), at);
    else if (type === Type.HARD_LINK) await link(this.#at(target), at);
    else if (type === Type.FIFO) await run('mkfifo', at.toString());
    else if (type !== Type.FOLDER) refuse(`this agent is too old to copy ${JSON.stringify(path)}`);
    else await mkdir(at, 0o700);
    return false;
  }

  async #copyAttributes({ path, type, uid, gid, mode, mtimeSeconds }: FileEntry): Promise<void> {
    const at = this.#at(path);
    // Without root, every pod runs as the agent's user, who therefore has to own the files.
    if (IS_ROOT) await lchown(at, uid, gid);
    if (type !== Type.SYMLINK) await chmod(at, mode);
    // Node takes a negative number to mean now, and rounds others down to a microsecond.
    const time = mtimeSeconds < 0 ? new Date(mtimeSeconds * 1000) : mtimeSeconds + 5e-7;
    await lutimes(at, time, time);
  }
}
