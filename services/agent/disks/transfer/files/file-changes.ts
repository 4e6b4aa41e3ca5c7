import { createHash, randomUUID } from 'node:crypto';
import { constants, statfs } from 'node:fs/promises';
import { basename, dirname } from 'node:path';
import { syncFileSystem } from '../../tools/disk-tools.ts';
import type { FileToolOptions } from '../../tools/file-tools.ts';
import { isDeviceNode, type ListedFile, listFiles } from '../../tools/list-files.ts';
import type { ChangeList } from '../pass.ts';
import { Fingerprints } from './fingerprints.ts';

const TMPFS = 0x01021994;
/** File times come from a clock that ticks as seldom as every 10 ms. */
const TICK_SECONDS = 0.02;

/** The files as one pass found them. */
export interface FileVersion {
  readonly version: string;
  /** Only of files whose ctime is old enough that any later change would give them another identity. */
  readonly identities: Fingerprints;
  readonly signatures: Fingerprints;
}

const identityOf = ({ path, inode, ctime }: ListedFile): string => `${inode} ${ctime} ${path}\0`;
/** What rsync compares. It cannot tell two files with one signature apart if their folders change places. */
const signatureOf = ({ path, bytes, mtime }: ListedFile): string => `${bytes} ${mtime} ${basename(path)}`;

/**
 * Returns the time before which an unchanged ctime proves an unchanged file. A write through a mapping moves the ctime
 * only if its page was clean, so every page is written back first. Where that cannot be done, nothing is proved.
 */
async function flushForCtime(folder: string): Promise<number> {
  if (process.platform !== 'linux' || (await statfs(folder)).type === TMPFS) return 0;
  const nowSeconds = Date.now() / 1000;
  await syncFileSystem(folder);
  return nowSeconds;
}

/**
 * The files that may have changed since `before`. rsync goes by size and mtime, which a pod can preserve while it
 * changes a file. No change can preserve both the ctime and the inode at a path.
 */
export async function findChangedFiles(
  before: FileVersion | undefined,
  { changing, listsReadOnly, ...options }: FileToolOptions & Record<'changing' | 'listsReadOnly', boolean>,
): Promise<{ changes: ChangeList; now: FileVersion }> {
  const settledSeconds = changing ? await flushForCtime(options.folder) : Date.now() / 1000;
  const now = { version: randomUUID(), identities: new Fingerprints(), signatures: new Fingerprints() };
  const [paths, readOnly]: [string[], string[]] = [[], []];
  /** Such a folder may have been moved away during the last pass and back since, with its files' ctimes unchanged. */
  const changedFolders = new Set<string>();
  let [bytes, deviceNode] = [0, ''];
  let latest = { path: '', mtimeSeconds: 0 };
  await listFiles({ ...options, changing }, (file) => {
    const { path, type } = file;
    if (listsReadOnly && !(file.mode & constants.S_IWUSR)) readOnly.push(path);
    if (Number(file.mtime) > latest.mtimeSeconds) latest = { path, mtimeSeconds: Number(file.mtime) };
    const [identity, ctime] = [Fingerprints.of(identityOf(file)), Number(file.ctime)];
    if (ctime + (Number.isInteger(ctime) ? 2 : TICK_SECONDS) < settledSeconds) now.identities.add(identity);
    const [isKnown, mayHaveMoved] = [before?.identities.count(identity), changedFolders.has(dirname(path))];
    if (type === 'd') return void (before && (!isKnown || mayHaveMoved) && changedFolders.add(path));
    if (isDeviceNode(file)) deviceNode = path;
    const signature = Fingerprints.of(signatureOf(file));
    now.signatures.add(signature);
    if (isKnown && !(mayHaveMoved && (before?.signatures.count(signature) ?? 0) > 1)) return;
    bytes += file.usedBytes;
    if (before) paths.push(path);
  });
  return { changes: { version: now.version, unknown: !before, bytes, paths, readOnly, deviceNode, latest }, now };
}

/** Stays the same for as long as nothing in the folder changes. */
export async function digestOfFiles(options: FileToolOptions): Promise<string> {
  await flushForCtime(options.folder);
  const digest = createHash('sha256');
  await listFiles({ ...options, changing: true }, (file) => digest.update(identityOf(file)));
  return digest.digest('hex');
}
