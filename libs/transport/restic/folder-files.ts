import { readdir, rm, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { errnoOf, messageOf, refuse } from '../../basics/errors/berth-error.ts';
import { syncPath } from '../../basics/files/durable-files.ts';
import { type Access, LIST_MAX, type RepositoryFiles } from './access.ts';
import { faultOf, RepositoryError } from './faults.ts';
import type { FolderLocation } from './location.ts';

const isAbsence = (error: unknown): boolean => errnoOf(error) === 'ENOENT' || errnoOf(error) === 'ENOTDIR';

export function folderFiles(access: Access, target: FolderLocation): RepositoryFiles {
  const top = join(target.path, access.path);

  /** A folder that fails to answer must not be taken for an empty one. */
  function unlessAbsent(error: unknown): undefined {
    if (isAbsence(error)) return undefined;
    throw new RepositoryError(
      access,
      faultOf(messageOf(error)) === 'denied' ? 'denied' : 'unreachable',
      messageOf(error),
    );
  }

  async function collect(path: string, found: string[]): Promise<void> {
    for (const entry of (await readdir(join(top, path), { withFileTypes: true }).catch(unlessAbsent)) ?? []) {
      if (found.length >= LIST_MAX) return;
      if (entry.isDirectory()) await collect(`${path}/${entry.name}`, found);
      else found.push(`${path}/${entry.name}`);
    }
  }

  return {
    async list(name) {
      if (!(await stat(target.path).catch(unlessAbsent))?.isDirectory()) {
        refuse(
          `there is no folder ${target.path}; Berth does not make it, since it may be a share that is not mounted`,
        );
      }
      if (name === 'config') return (await stat(join(top, name)).catch(unlessAbsent)) ? [name] : [];
      const found: string[] = [];
      await collect(name, found);
      return found;
    },
    async remove(path) {
      await rm(join(top, path), { force: true });
      await syncPath(dirname(join(top, path)));
    },
  };
}
