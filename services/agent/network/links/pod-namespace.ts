import { open } from 'node:fs/promises';
import { errnoOf, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { bootId } from '../../../../libs/basics/process/process-lock.ts';
import { runTool } from '../../system/shell.ts';
import { ownNamespaceInode } from '../host/ownership.ts';

/** A network namespace. Its path may come to name another, as process ids are reused. */
export interface NamespaceId {
  readonly path: string;
  readonly inode: number;
  readonly boot: string | undefined;
}

/** A namespace that is held open, so that it stays the one that was checked. */
export interface OpenNamespace {
  readonly id: NamespaceId;
  /** Names it for other programs, until it is closed. */
  readonly heldPath: string;
  run(command: readonly string[], input: string): Promise<unknown>;
  close(): Promise<void>;
}

export const isSameNamespace = (a: NamespaceId, b: NamespaceId | undefined): boolean =>
  a.inode === b?.inode && a.boot === b.boot;

/** Undefined if the path names nothing. */
async function hold(path: string): Promise<OpenNamespace | undefined> {
  const handle = await open(path, 'r').catch((error) => {
    // The second is what /proc answers for a process that is ending.
    if (errnoOf(error) !== 'ENOENT' && errnoOf(error) !== 'ESRCH') throw error;
  });
  if (!handle) return undefined;
  const heldPath = `/proc/${process.pid}/fd/${handle.fd}`;
  return {
    id: { path, inode: (await handle.stat()).ino, boot: bootId() },
    heldPath,
    run: (command, input) => runTool(['nsenter', `--net=${heldPath}`, ...command], input),
    close: () => handle.close(),
  };
}

export async function openNamespace(path: string): Promise<OpenNamespace> {
  const namespace = (await hold(path)) ?? refuse(`the pod's network namespace, ${path}, is gone`);
  if (namespace.id.inode !== ownNamespaceInode()) return namespace;
  await namespace.close();
  refuse(`${path} is the machine's network namespace, and not a pod's`);
}

/** Undefined if the namespace is no longer at its path. */
export async function reopenNamespace(id: NamespaceId): Promise<OpenNamespace | undefined> {
  const namespace = await hold(id.path);
  if (namespace === undefined || isSameNamespace(namespace.id, id)) return namespace;
  await namespace.close();
  return undefined;
}
