// Git accepts a push from a shallow clone only if it moves the ref itself. Behind a proc-receive hook it never records
// where the history ends, and then aborts. So api adds those commits to the repository's "shallow" file beforehand, and
// git sees an ordinary push.
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { readIfPresent, writePrivateFile } from '../../../../libs/basics/files/private-files.ts';
import { exclusively, type Repository } from './repository.ts';

/** The shallow commits of the pushes under way, each as "folder commit", once for each push. */
const inUse: string[] = [];

/** Edits the "shallow" file, which lists the commits whose parents git must not look for. */
async function editShallow({ folder }: Repository, edit: (commits: string[]) => string[]): Promise<void> {
  const path = join(folder, 'shallow');
  const before = String((await readIfPresent(path)) ?? '').split('\n');
  const commits = [...new Set(edit(before.filter(Boolean)))];
  await (commits.length === 0 ? rm(path, { force: true }) : writePrivateFile(path, `${commits.join('\n')}\n`));
}

/** True if the commit has arrived, and its history is not here. */
async function endsHistory(repository: Repository, commit: string): Promise<boolean> {
  if (!(await repository.succeeds(['cat-file', '-e', commit]))) return false;
  const [header = ''] = (await repository.git(['cat-file', 'commit', commit])).split('\n\n');
  const parents = [...header.matchAll(/^parent (\w+)$/gm)].map(([, parent = '']) => parent);
  return !(await repository.hasHistoryOf(parents));
}

/**
 * Runs a push whose sender lacks the parents of `commits`. Afterwards only those whose parents are missing here too
 * stay listed.
 */
export async function withShallowCommits<Result>(
  repository: Repository,
  commits: readonly string[],
  push: () => Promise<Result>,
): Promise<Result> {
  const keyOf = (commit: string): string => `${repository.folder} ${commit}`;
  if (commits.length === 0) return push();
  inUse.push(...commits.map(keyOf));
  try {
    await exclusively(repository, () => editShallow(repository, (listed) => [...listed, ...commits]));
    return await push();
  } finally {
    for (const commit of commits) inUse.splice(inUse.indexOf(keyOf(commit)), 1);
    await exclusively(repository, async () => {
      const unneeded = new Set<string>();
      for (const commit of commits) {
        if (!inUse.includes(keyOf(commit)) && !(await endsHistory(repository, commit))) unneeded.add(commit);
      }
      await editShallow(repository, (listed) => listed.filter((commit) => !unneeded.has(commit)));
    });
  }
}

/**
 * Runs `git gc` if it is due. Git must not start that itself: during a push it would prune the history behind a commit
 * that is listed as shallow only for that push.
 */
export function collectGarbage(repository: Repository): Promise<void> {
  return exclusively(repository, async () => {
    if (inUse.some((key) => key.startsWith(`${repository.folder} `))) return;
    await repository.succeeds(['gc', '--auto', '--quiet']);
  });
}
