import { GRPCOutOfRangeError, type IRangeRequest } from 'etcd3';
import type { Logger } from '../../../../libs/basics/process/logger.ts';
import type { StoreSettings } from '../../settings.ts';
import type { BackendAccess } from '../access.ts';
import type { CompactionProblem } from '../backend.ts';
import { type EtcdConnection, isDeniedError } from './connection.ts';

/** History is discarded after this many commits or bytes. An idle leader commits once a second. */
const COMPACT_AFTER_COMMITS = 300;
const COMPACT_AFTER_BYTES = 32 * 2 ** 20;
/** Defragmenting stalls a member, so a store that is full of live data is not tried again and again. */
const RECOVERY_PAUSE_MS = 30_000;
const SLOW_CALL_TIMEOUT_MS = 120_000;
/** Whoever else compacts etcd is taken to keep less history than this. */
const RETENTION_MAX_MS = 86_400_000;
const LOWEST_KEY = Buffer.of(0);
const FUTURE_REVISION = Number.MAX_SAFE_INTEGER;

const LEAVE_IT_TO_ETCD = 'start etcd with --auto-compaction-retention=1h and Berth with --store-compaction never';

/** Since 3.5.28 and 3.6.9, only root may compact. */
export const COMPACTION_DENIED = {
  message: "etcd does not let Berth's user compact it, so its history would fill it",
  fix: `give that user etcd's root role, or ${LEAVE_IT_TO_ETCD}`,
};
const UNCOMPACTED = {
  message: 'nothing has compacted etcd for a day, so its history will fill it',
  fix: 'start etcd with --auto-compaction-retention=1h, or Berth with --store-compaction always',
};

/** Keeps etcd's history, which Berth never reads, from filling it. The work is done in the background. */
export interface EtcdCompactor {
  problem(): CompactionProblem | undefined;
  /** True if Berth may not compact, unless the operator has turned compaction off or someone else is seen to do it. */
  wouldFill(): Promise<boolean>;
  onCommit(bytes: number): void;
  /** Starts to free space, if Berth may. Resolves to what an operator should know or do. */
  onFull(): Promise<string>;
}

/** The revision that a call named has been compacted, or lies in the future. */
const isOutOfRange = (error: unknown): boolean => error instanceof GRPCOutOfRangeError;

export function createEtcdCompactor(
  { client, ask, dial }: EtcdConnection,
  { hosts, name }: BackendAccess,
  { policy = 'auto', log }: { policy: StoreSettings['storeCompaction']; log: Logger },
): EtcdCompactor {
  const headKey = Buffer.from(`/${name}/head`);
  const since = { commits: 0, bytes: 0 };
  let recoveredAtMs = -Infinity;
  let problem: CompactionProblem | undefined;
  /** When compaction is left to others: a revision to check on, and since when it has been seen uncompacted. */
  let watched: { revision: string; sinceMs: number } | undefined;
  const longDeadline = (): { deadline: number } => ({ deadline: Date.now() + SLOW_CALL_TIMEOUT_MS });
  const countKeys = (range: IRangeRequest) => ask(({ kv }) => kv.range({ ...range, count_only: true }));
  const readRevision = async (): Promise<string> => (await countKeys({ key: headKey })).header.revision;

  async function holdsOthersKeys(): Promise<boolean> {
    try {
      const answers = await Promise.all([
        countKeys({ key: LOWEST_KEY, range_end: Buffer.from(`/${name}/`) }),
        // As the end of a range, the lowest key means no end.
        countKeys({ key: Buffer.from(`/${name}0`), range_end: LOWEST_KEY }),
      ]);
      return answers.some(({ count }) => Number(count) > 0);
    } catch (error) {
      if (isDeniedError(error)) return true;
      throw error;
    }
  }

  /** Compaction takes the history of every key in etcd, and others may be watching theirs. */
  async function isOursToCompact(): Promise<boolean> {
    return policy === 'auto' ? !(await holdsOthersKeys()) : policy === 'always';
  }

  /** etcd checks the user before the revision, so this compacts nothing. */
  async function isAllowedToCompact(): Promise<boolean> {
    try {
      await ask(({ kv }) => kv.compact({ revision: FUTURE_REVISION }));
    } catch (error) {
      if (isDeniedError(error)) return false;
      if (!isOutOfRange(error)) throw error;
    }
    return true;
  }

  async function isCompacted(revision: string): Promise<boolean> {
    try {
      await countKeys({ key: headKey, revision });
      return false;
    } catch (error) {
      if (isOutOfRange(error)) return true;
      throw error;
    }
  }

  async function compact(): Promise<void> {
    try {
      await client().kv.compact({ revision: await readRevision(), physical: true }, longDeadline());
    } catch (error) {
      if (!isOutOfRange(error)) throw error;
    }
  }

  /** Compacts, or checks that someone else does. Resolves to what is wrong if neither happens. */
  async function compactOrCheck(): Promise<typeof problem> {
    if (await isOursToCompact()) {
      return compact().then(
        () => undefined,
        (error) => (isDeniedError(error) ? COMPACTION_DENIED : Promise.reject(error)),
      );
    }
    if (watched === undefined || (await isCompacted(watched.revision))) {
      watched = { revision: await readRevision(), sinceMs: performance.now() };
    }
    return performance.now() - watched.sinceMs > RETENTION_MAX_MS ? UNCOMPACTED : undefined;
  }

  /** If there is still no space, etcd raises its alarm again at the next write. */
  async function recover(): Promise<void> {
    await compact();
    for (const host of hosts) {
      const member = dial(host);
      await member.maintenance
        .defragment(longDeadline())
        .catch((err) => log.warn({ err, host }, 'cannot defragment a member of etcd'))
        .finally(() => member.close());
    }
    const { alarms } = await client().maintenance.alarm({ action: 'Get', alarm: 'Nospace' });
    for (const alarm of alarms) await client().maintenance.alarm({ ...alarm, action: 'Deactivate' });
    log.warn('etcd was full, and has been compacted and defragmented');
  }

  return {
    problem: () => problem,
    async wouldFill() {
      if (policy === 'never' || (await isAllowedToCompact())) return false;
      return (await isOursToCompact()) || !(await isCompacted('1'));
    },
    onCommit(bytes) {
      since.commits++;
      since.bytes += bytes;
      if (since.commits < COMPACT_AFTER_COMMITS && since.bytes < COMPACT_AFTER_BYTES) return;
      since.commits = since.bytes = 0;
      compactOrCheck().then(
        (found) => {
          if (found && found !== problem) log.warn({ fix: found.fix }, found.message);
          problem = found;
        },
        (err) => log.warn({ err }, 'cannot compact etcd'),
      );
    },
    async onFull() {
      const mayRecover = isOursToCompact().then((isOurs) => isOurs && isAllowedToCompact());
      if (!(await mayRecover.catch(() => false))) {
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
