import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { SECTOR_BYTES } from '../../system/paths.ts';
import { type FileToolOptions, startFileTool, summarizeStderr } from './file-tools.ts';

export interface ListedFile {
  /** Relative to the folder, which is itself ''. In Latin-1, which can hold any bytes. */
  readonly path: string;
  /** As `find -type` has them: f, d, l, p, s, b or c. */
  readonly type: string;
  readonly mode: number;
  readonly inode: string;
  readonly links: number;
  readonly bytes: number;
  /** Without holes. */
  readonly usedBytes: number;
  /** Seconds, with every digit that the file system keeps. */
  readonly ctime: string;
  readonly mtime: string;
}

export const isDeviceNode = ({ type }: ListedFile): boolean => type === 'b' || type === 'c';

function parse(record: string): ListedFile {
  const pathAt = record.indexOf('/');
  const fields = record.slice(0, pathAt).split(' ');
  const [type = '', mode = '', inode = '', links, size, sectors, ctime = '', mtime = ''] = fields;
  const [bytes, path] = [Number(size), record.slice(pathAt + 1)];
  const usedBytes = Math.min(bytes, Number(sectors) * SECTOR_BYTES);
  return { path, type, mode: Number.parseInt(mode, 8), inode, links: Number(links), bytes, usedBytes, ctime, mtime };
}

/** Calls `visit` for everything in the folder. Links are not followed. With `changing`, what vanishes is left out. */
export async function listFiles(
  { changing = false, ...options }: FileToolOptions & { readonly changing?: boolean },
  visit: (file: ListedFile) => void,
): Promise<void> {
  const find = startFileTool(['find', '.', '-printf', '%y %m %i %n %s %b %C@ %T@ /%P\\0'], options);
  find.stdin.end();
  let rest = '';
  for await (const text of find.stdout.setEncoding('latin1')) {
    const records = (rest + text).split('\0');
    rest = records.pop() ?? '';
    for (const record of records) visit(parse(record));
  }
  const { code, stderr } = await find.ended;
  // find exits with 1 for every fault, so only its text, in the C locale, tells a vanished file from a bad one.
  const faults = changing ? stderr.replace(/^.*: (No such file or directory|Not a directory)\n/gm, '') : stderr;
  if (code === null || (code !== 0 && faults !== '')) refuse(`its files cannot be listed: ${summarizeStderr(faults)}`);
}
