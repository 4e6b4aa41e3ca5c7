// Git takes a push from a shallow clone only where it moves the ref itself: behind a proc-receive hook it never notes
// where the history ends, and then aborts. So Berth notes that beforehand, and git sees an ordinary push.
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { readIfPresent, writePrivateFile } from '../../../../libs/basics/process/home.ts';
import { exclusively, type Repository } from './repository.ts';

/** The commits that pushes under way have noted, each as "folder commit", once for each push. */
const inUse: string[] = [];

/** Git's list of the commits whose parents it is not to look for. */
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
  return !(await repository.isWhole(parents));
}

/** Runs a push whose sender has no parents for these commits. Afterwards only those that do end the history stay noted. */
export async function withShallowCommits<Result>(
  repository: Repository,
  commits: readonly string[],
  push: () => Promise<Result>,
): Promise<Result> {
  const keyOf = (commit: string): string => `${repository.folder} ${commit}`;
  if (commits.length === 0) return push();
  inUse.push(...commits.map(keyOf));
  try {
    await exclusively(repository, () => editShallow(repository, (noted) => [...noted, ...commits]));
    return await push();
  } finally {
    for (const commit of commits) inUse.splice(inUse.indexOf(keyOf(commit)), 1);
    await exclusively(repository, async () => {
      const needless = new Set<string>();
      for (const commit of commits) {
        if (!inUse.includes(keyOf(commit)) && !(await endsHistory(repository, commit))) needless.add(commit);
      }
      await editShallow(repository, (noted) => noted.filter((commit) => !needless.has(commit)));
    });
  }
}

/** Git's housekeeping, if it is due. Git must not start it: during a push it would prune what is behind a noted commit. */
export function collectGarbage(repository: Repository): Promise<void> {
  return exclusively(repository, async () => {
    if (inUse.some((key) => key.startsWith(`${repository.folder} `))) return;
    await repository.succeeds(['gc', '--auto', '--quiet']);
  });
}
