import { join } from 'node:path';
import type { ServiceContext } from '../../../libs/transport/service/service.ts';
import type { StoreSettings } from '../settings.ts';
import { accessFor } from './access.ts';
import type { Backend } from './backend.ts';

/** Opens LMDB in the home folder, unless the settings name another store. Only that back end's library is loaded. */
export async function openBackend(
  settings: StoreSettings,
  { home, keys, log }: Pick<ServiceContext, 'home' | 'keys' | 'log'>,
): Promise<Backend> {
  if (settings.store === '') return (await import('./lmdb.ts')).openLmdb(join(home, 'storage'));
  const access = accessFor(settings, keys);
  if (access.kind === 'zk') return (await import('./zookeeper/zookeeper.ts')).openZooKeeper(access);
  return (await import('./etcd/etcd.ts')).openEtcd(access, settings.storeCompaction, log);
}
