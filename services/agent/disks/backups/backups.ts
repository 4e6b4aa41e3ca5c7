import type { Channel } from '../../../../libs/transport/rpc/client.ts';
import type { Backups, DiskContext } from '../context.ts';

async function load(context: DiskContext, api: Channel, nodeFolder: string): Promise<Backups> {
  const [{ openRepositories }, { createBackupJobs }, { createRestoreJobs }, { listBackups }] = await Promise.all([
    import('./repositories.ts'),
    import('./backup-jobs.ts'),
    import('./restore-jobs.ts'),
    import('./list.ts'),
  ]);
  const repositories = await openRepositories(nodeFolder, context.log);
  return {
    step: createBackupJobs(context, api, repositories),
    fill: createRestoreJobs(context, api, repositories),
    list: (repository, signal) => listBackups(repositories, repository, signal),
  };
}

/** Nothing is loaded until a node's first backup or restore. */
export function createBackups(context: () => DiskContext, api: Channel, nodeFolder: string): Backups {
  let loading: Promise<Backups> | undefined;
  const loaded = (): Promise<Backups> => (loading ??= load(context(), api, nodeFolder));
  return {
    step: async (order) => (await loaded()).step(order),
    fill: async (volume) => (await loaded()).fill(volume),
    list: async (repository, signal) => (await loaded()).list(repository, signal),
  };
}
