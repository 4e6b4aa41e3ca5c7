import { messageOf } from '../../../libs/errors/berth-error.ts';
import type { Logger } from '../../../libs/log/logger.ts';
import type { StoreSettings } from '../settings.ts';
import type { Access } from './access.ts';
import type { EtcdConnection } from './etcd-connection.ts';

/** History is discarded after this many commits or bytes. An idle leader commits once a second. */
const COMPACT_AFTER_COMMITS = 300;
const COMPACT_AFTER_BYTES = 32 * 2 ** 20;
/** Defragmenting stalls a member, so a store that is full of live data is not tried again and again. */
const RECOVERY_PAUSE_MS = 30_000;
const SLOW_CALL_TIMEOUT_MS = 120_000;
const LOWEST_KEY = Buffer.of(0);

/** Keeps etcd's history, which Berth never reads, from filling it. The work is done in the background. */
export interface EtcdUpkeep {
  committed(bytes: number): void;
  /** Starts to make room. Resolves to what an operator should know or do. */
  foundFull(): Promise<string>;
}

export function createEtcdUpkeep(
  { client, dial }: EtcdConnection,
  { hosts, name }: Access,
  { policy = 'auto', log }: { policy: StoreSettings['storeCompaction']; log: Logger },
): EtcdUpkeep {
  const since = { commits: 0, bytes: 0 };
  let recoveredAtMs = -Infinity;
  let hasWarned = false;
  const slowly = (): { deadline: number } => ({ deadline: Date.now() + SLOW_CALL_TIMEOUT_MS });

  async function holdsOthersKeys(): Promise<boolean> {
    // As the end of a range, the lowest key means no end.
    const ranges = [
      { key: LOWEST_KEY, range_end: Buffer.from(`/${name}/`) },
      { key: Buffer.from(`/${name}0`), range_end: LOWEST_KEY },
    ];
    try {
      const answers = await Promise.all(ranges.map((range) => client().kv.range({ ...range, count_only: true })));
      return answers.some(({ count }) => Number(count) > 0);
    } catch (error) {
      if (messageOf(error).includes('permission denied')) return true;
      throw error;
    }
  }

  /** Compaction takes the history of every key in etcd, and others may be watching theirs. */
  async function mayCompact(): Promise<boolean> {
    if (policy !== 'auto') return policy === 'always';
    if (!(await holdsOthersKeys())) return true;
    if (!hasWarned) log.warn('etcd is shared, so Berth leaves compacting it to you; see --store-compaction');
    hasWarned = true;
    return false;
  }

  async function compact(): Promise<void> {
    const { header } = await client().kv.range({ key: Buffer.from(`/${name}/head`), count_only: true });
    try {
      await client().kv.compact({ revision: header.revision, physical: true }, slowly());
    } catch (error) {
      if (!messageOf(error).includes('has been compacted')) throw error;
    }
  }

  /** If there is still no room, etcd raises its alarm again at the next write. */
  async function recover(): Promise<void> {
    await compact();
    for (const host of hosts) {
      const member = dial(host);
      await member.maintenance
        .defragment(slowly())
        .catch((err) => log.warn({ err, host }, 'cannot defragment a member of etcd'))
        .finally(() => member.close());
    }
    const { alarms } = await client().maintenance.alarm({ action: 'Get', alarm: 'Nospace' });
    for (const alarm of alarms) await client().maintenance.alarm({ ...alarm, action: 'Deactivate' });
    log.warn('etcd was full, and has been compacted and defragmented');
  }

  return {
    committed(bytes) {
      since.commits++;
      since.bytes += bytes;
      if (since.commits < COMPACT_AFTER_COMMITS && since.bytes < COMPACT_AFTER_BYTES) return;
      since.commits = since.bytes = 0;
      mayCompact()
        .then((may) => (may ? compact() : undefined))
        .catch((err) => log.warn({ err }, 'cannot compact etcd'));
    },
    async foundFull() {
      if (!(await mayCompact().catch(() => false))) {
        return 'run "etcdctl compact", "etcdctl defrag" and "etcdctl alarm disarm"';
      }
      if (performance.now() - recoveredAtMs > RECOVERY_PAUSE_MS) {
        recoveredAtMs = Infinity;
        void recover()
          .catch((err) => log.error({ err }, 'cannot make room in etcd'))
          .then(() => {
            recoveredAtMs = performance.now();
          });
      }
      return "Berth is discarding its history, and if that is not enough, raise etcd's --quota-backend-bytes";
    },
  };
}
