import type { Stats } from 'node:fs';
import { chmod, chown, mkdtemp, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { destinationOf } from '../../../libs/basics/files/destination.ts';
import { makeFolder, publishDraft, writeFlushed } from '../../../libs/basics/files/durable-files.ts';
import { runTool } from '../system/shell.ts';
import type { RenderedFile } from './registry.ts';

const PERMISSION_BITS = 0o7777;

/** A rendered file, and what writing it will do. */
export interface FileWrite extends RenderedFile {
  readonly mode: number;
  readonly before: Stats | undefined;
}

/** Without a mode of its own, a file keeps the one it has, and a new one gets `newMode`. */
export async function planFileWrite({ path: named, content, mode }: RenderedFile, newMode: number): Promise<FileWrite> {
  const { path, before } = await destinationOf(named);
  return { path, content, before, mode: mode ?? (before ? before.mode & PERMISSION_BITS : newMode) };
}

/** Starts the draft as a copy, since Node cannot read an ACL or extended attributes. */
async function inherit(draft: string, path: string, { uid, gid }: Stats): Promise<void> {
  await runTool(['cp', '-a', path, draft]);
  await chown(draft, uid, gid).catch((cause) => {
    const message = `${path} belongs to ${uid}:${gid}, which the agent's user cannot give to its new version`;
    throw new Error(message, { cause });
  });
  await chmod(draft, 0o600);
}

/** A reader sees the old content or the new. A file that was there keeps its owner, ACL and extended attributes. */
export async function performFileWrite({ path, content, mode, before }: FileWrite): Promise<void> {
  await makeFolder(dirname(path));
  // Nobody else can enter it, and so nobody can open the draft while it has the old file's permissions.
  const folder = await mkdtemp(join(dirname(path), '.berth-'));
  try {
    const draft = join(folder, 'draft');
    if (before) await inherit(draft, path, before);
    await writeFlushed(draft, content, () => chmod(draft, mode));
    await publishDraft(draft, path);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
