import { join } from 'node:path';
import { BerthError, refuse } from '../../basics/errors/berth-error.ts';
import { makeFolder } from '../../basics/files/durable-files.ts';
import { type Access, LIST_MAX } from './access.ts';
import { bucketFiles } from './bucket-files.ts';
import { parseLine, splitLines } from './diagnosis.ts';
import { nameOf, RepositoryError } from './faults.ts';
import { folderFiles } from './folder-files.ts';
import { CLEAN_UP_MS, createLockedRuns, type LockedRuns } from './locked-runs.ts';
import { type RunContext, type RunOptions, runRestic, textOf } from './run.ts';
import { parseSnapshots, type SnapshotList } from './snapshots.ts';

const KEEP_RULES = ['last', 'hourly', 'daily', 'weekly', 'monthly', 'yearly'] as const;

export type Keep = Readonly<Record<(typeof KEEP_RULES)[number], number>>;

export interface RepositoryOptions extends Access, Pick<RunContext, 'folder' | 'signal'> {
  /** Told why the work waits for a lock, and then '' when it goes on. */
  onWait?(why: string): void;
}

export interface BackupOptions {
  /** A folder, whose entries are the snapshot's top ones, or the bytes of its one file. */
  readonly source: string | { readonly name: string; open(): NonNullable<RunOptions['input']> };
  /** A tag that no other snapshot has. If the backup fails, whatever has it is removed. */
  readonly uniqueTag: string;
  readonly tags?: readonly string[];
  /** A file whose size, times and inode are as in this snapshot is not read. */
  readonly parent?: string;
  readonly time?: Date;
  onProgress?(doneBytes: number): void;
}

export interface BackupResult {
  /** restic 0.14 gives only the first eight digits. */
  readonly snapshot: string;
  readonly totalBytes: number;
  readonly addedBytes: number;
}

export interface StoredFile {
  /** It starts with a slash. */
  readonly path: string;
  readonly uid: number;
  readonly gid: number;
  /** As Go's FileMode has it. */
  readonly mode?: number;
}

interface ProgressLine {
  readonly bytes_done: number;
  readonly snapshot_id: string;
  readonly total_bytes_processed: number;
  readonly data_added: number;
  readonly data_added_packed: number;
}

/** One restic repository. Each method fails with a message that names the cause. */
export class Repository {
  /** As restic's `--repo` takes it. */
  readonly name: string;
  readonly #context: RunContext;
  readonly #locked: LockedRuns;

  constructor(options: RepositoryOptions) {
    const { target } = options;
    const files = target.kind === 'folder' ? folderFiles(options, target) : bucketFiles(options, target);
    this.name = nameOf(options);
    this.#context = { ...options, files };
    this.#locked = createLockedRuns(this.#context, options.onWait);
  }

  /** False only if the target answers, and there is nothing here to lose. */
  async exists(): Promise<boolean> {
    const has = async (name: Parameters<RunContext['files']['list']>[0]): Promise<boolean> =>
      (await this.#context.files.list(name)).length > 0;
    if (await has('config')) return (await has('keys')) || this.#damaged('it has no key');
    for (const name of ['snapshots', 'index', 'data'] as const) {
      if (await has(name)) this.#damaged(`it has files in ${name}/, but no config`);
    }
    return false;
  }

  /** Makes the repository unless it exists, and resolves to whether it did so. */
  async ensure(): Promise<boolean> {
    const { target, path, files } = this.#context;
    if (await this.exists()) return false;
    // An init that was killed may have left its key, which would open nothing.
    for (const key of await files.list('keys')) if (/^keys\/[0-9a-f]{64}$/.test(key)) await files.remove(key);
    // If this fails, so does restic, with a clearer cause.
    if (target.kind === 'folder') await makeFolder(join(target.path, path), 0o700).catch(() => {});
    await textOf(runRestic(this.#context, ['init']));
    return true;
  }

  /** Call it only once `exists` or `ensure` has said that there is a repository. It takes no lock. */
  async snapshots(scratch?: string): Promise<SnapshotList> {
    const list = (): Promise<string[]> => this.#context.files.list('snapshots');
    const before = await list();
    const text = await textOf(runRestic(this.#context, ['snapshots', '--json', '--no-lock'], { scratch }));
    const snapshots = parseSnapshots(text);
    // restic passes over a snapshot that it cannot read, and an older one would then seem to be the newest.
    const read = new Set(snapshots.map(({ id }) => `snapshots/${id}`));
    const unread = before.filter((path) => /^snapshots\/[0-9a-f]{64}$/.test(path) && !read.has(path));
    const [stillThere] = unread.length > 0 ? (await list()).filter((path) => unread.includes(path)) : [];
    const damage = stillThere && new RepositoryError(this.#context, 'damaged', `${stillThere} cannot be read`);
    return { snapshots, damage: damage || undefined };
  }

  /** Removes a snapshot as `restic forget` does, but without the lock that a running restore would refuse. */
  remove(id: string): Promise<void> {
    return this.#context.files.remove(`snapshots/${id}`);
  }

  /** Fails, and leaves no snapshot, unless every file was read. */
  async backup({ source, uniqueTag, tags = [], parent, time, onProgress }: BackupOptions): Promise<BackupResult> {
    const args = [
      ...['backup', '--json', '--host=berth', ...[uniqueTag, ...tags].map((tag) => `--tag=${tag}`)],
      parent ? `--parent=${parent}` : '--force',
      ...(time ? [`--time=${time.toISOString().slice(0, 19).replace('T', ' ')}`] : []),
      ...(typeof source === 'string' ? ['.'] : ['--stdin', `--stdin-filename=${source.name}`]),
    ];
    const onFileError = (path: string, why: string): BerthError | undefined =>
      why.includes('the repository could be damaged')
        ? undefined
        : new BerthError('FailedPrecondition', `cannot read ${path.replace(/^(\/proc\/self\/cwd)?\/?/, '/')}: ${why}`);
    const options = (): RunOptions =>
      typeof source === 'string' ? { cwd: source, onFileError } : { input: source.open(), onFileError };
    let last: Partial<ProgressLine> = {};
    const read = splitLines((line) => {
      if (!last.snapshot_id) last = parseLine<ProgressLine>(line);
      if (last.bytes_done) onProgress?.(last.bytes_done);
    });
    const before = new Set(await this.#context.files.list('snapshots'));
    try {
      for await (const piece of this.#locked.shared(args, options)) read(piece.toString('latin1'));
    } catch (error) {
      // The first failure is the one to report, and the caller can remove the snapshot later.
      await this.#cleanUp(uniqueTag, before).catch(() => {});
      throw error;
    }
    const { snapshot_id: snapshot = refuse('restic saved no snapshot'), total_bytes_processed: totalBytes = 0 } = last;
    return { snapshot, totalBytes, addedBytes: last.data_added_packed ?? last.data_added ?? 0 };
  }

  /** Forgets the snapshots with `tag` that no rule keeps, but never one with `keepTag`. Resolves to how many. */
  async forget(tag: string, keep: Keep, keepTag: string): Promise<number> {
    const rules = KEEP_RULES.filter((rule) => keep[rule] > 0).map((rule) => `--keep-${rule}=${keep[rule]}`);
    const count = (await this.#context.files.list('snapshots')).length;
    if (rules.length === 0 || (count < LIST_MAX && count <= Math.max(1, keep.last))) return 0;
    const text = await this.#locked.exclusive([
      'forget',
      '--json',
      '--group-by=',
      `--tag=${tag}`,
      `--keep-tag=${keepTag}`,
      ...rules,
    ]);
    const groups: { remove: unknown[] | null }[] | null = JSON.parse(text.split('\n')[0] || 'null');
    return (groups ?? []).reduce((sum, { remove }) => sum + (remove?.length ?? 0), 0);
  }

  /** Frees the data that no snapshot needs. */
  async prune(): Promise<void> {
    await this.#locked.exclusive(['prune', '--quiet']);
  }

  /** Writes a snapshot's files into a folder, and checks them. */
  async restore(id: string, to: string, options: RunOptions & { readonly sparse?: boolean } = {}): Promise<void> {
    const args = ['restore', id, '--verify', `--target=${to}`, ...(options.sparse ? ['--sparse'] : [])];
    await textOf(this.#locked.reading(args, options));
  }

  /** Every entry of a snapshot. It takes no lock. */
  async *files(id: string, scratch?: string): AsyncIterable<StoredFile> {
    const [decoder, lines] = [new TextDecoder(), [] as string[]];
    const read = splitLines((line) => lines.push(line));
    for await (const piece of runRestic(this.#context, ['ls', id, '--json', '--no-lock'], { scratch })) {
      read(decoder.decode(piece, { stream: true }));
      // The first line is about the snapshot itself.
      yield* lines.splice(0).flatMap((line) => [JSON.parse(line)].filter(({ path }) => path !== undefined));
    }
  }

  /** The bytes of one file. They are whole only if this ends without a failure. */
  dump(id: string, name: string, options: RunOptions = {}): AsyncIterable<Buffer> {
    return this.#locked.reading(['dump', id, `/${name}`], options);
  }

  #damaged(why: string): never {
    throw new RepositoryError(this.#context, 'damaged', why);
  }

  /** After a failed backup, which may have been cancelled: removes the snapshot, if it saved one. */
  async #cleanUp(tag: string, before: ReadonlySet<string>): Promise<void> {
    const apart = new Repository({ ...this.#context, signal: AbortSignal.timeout(CLEAN_UP_MS) });
    const now = await this.#context.files.list('snapshots');
    if (now.length >= LIST_MAX || now.some((path) => !before.has(path))) {
      for (const { id, tags } of (await apart.snapshots()).snapshots) if (tags.includes(tag)) await apart.remove(id);
    }
  }
}
