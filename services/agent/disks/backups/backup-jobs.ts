import { BackupAccessService } from '../../../../gen/berth/internal/v1/backup_access_pb.ts';
import type { BackupOrder } from '../../../../gen/berth/internal/v1/disk_steps_pb.ts';
import { createScope, settlesWithin } from '../../../../libs/basics/async/wait.ts';
import { BerthError, hasCode, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { type Channel, createClient } from '../../../../libs/transport/rpc/client.ts';
import type { Backups, DiskContext } from '../context.ts';
import { STEP_WAIT_MS } from '../moves/pass-runner.ts';
import type { Repositories } from './repositories.ts';
import { applyRetention } from './retention.ts';
import { type Progress, sendBackup } from './send.ts';
import { whileWanted } from './while-wanted.ts';

/** A job is stopped and forgotten when no step has asked about it for this long. */
const ABANDONED_MS = 10 * 60_000;

interface Job {
  readonly progress: Progress & { waiting: string };
  readonly scope: AbortController;
  readonly expiry: NodeJS.Timeout;
  readonly ended: Promise<void>;
}

/** The handler of the backup step. An ended job is kept, so that a step whose answer was lost gets the same again. */
export function createBackupJobs(context: DiskContext, api: Channel, repositories: Repositories): Backups['step'] {
  const client = createClient(BackupAccessService, api);
  const jobs = new Map<string, Job>();

  async function run(order: BackupOrder, progress: Job['progress'], stopped: AbortSignal): Promise<void> {
    const { namespace, name, uid, claim } = order;
    const work = await client.getBackupWork({ namespace, name, uid, claim }, { signal: stopped }).catch((error) => {
      if (hasCode(error, 'FailedPrecondition', 'PermissionDenied', 'InvalidArgument')) throw error;
      throw new BerthError('Aborted', `the node could not ask api for credentials: ${messageOf(error)}`);
    });
    const statusOf = () => context.wanted().snapshots.get(work.volumeSnapshot)?.status;
    if (!statusOf()?.readyToUse) throw new BerthError('Aborted', 'the node has not heard of this yet');
    const objection = async (): Promise<string | undefined> =>
      progress.snapshot === '' && statusOf()?.wiping !== false ? 'its snapshot was deleted' : undefined;
    const onWait = (why: string): void => {
      progress.waiting = why;
    };
    await whileWanted(stopped, objection, (signal) =>
      repositories.use(work.repository, { kind: 'backup', signal, onWait }, (open) =>
        sendBackup(context, { ...open, backup: uid, work, progress, signal }),
      ),
    );
    progress.warnings.push(...(await applyRetention(repositories, work, { backup: uid, signal: stopped })));
  }

  function forget(key: string): void {
    const job = jobs.get(key);
    jobs.delete(key);
    job?.scope.abort();
    clearTimeout(job?.expiry);
  }

  function start(key: string, order: BackupOrder): Job {
    const scope = createScope(context.signal);
    const progress = { totalBytes: 0, doneBytes: 0, snapshot: '', addedBytes: 0, warnings: [], waiting: '' };
    const expiry = setTimeout(() => forget(key), ABANDONED_MS).unref();
    const job = { progress, scope, expiry, ended: run(order, progress, scope.signal) };
    jobs.set(key, job);
    return job;
  }

  return async (order) => {
    const key = `${order.uid} ${order.claim}`;
    if (order.cancel) {
      const job = jobs.get(key);
      job?.scope.abort();
      return { done: !job || (await settlesWithin(STEP_WAIT_MS, job.ended)) };
    }
    const job = jobs.get(key) ?? start(key, order);
    job.expiry.refresh();
    const done = await settlesWithin(STEP_WAIT_MS, job.ended);
    if (done) {
      await job.ended.catch((error) => {
        // The next step begins again, unless the job was cancelled.
        if (hasCode(error, 'Aborted') && !job.scope.signal.aborted) forget(key);
        throw error;
      });
    }
    const { totalBytes, doneBytes, addedBytes, snapshot, warnings, waiting } = job.progress;
    const sizes = { totalBytes: BigInt(totalBytes), doneBytes: BigInt(doneBytes), addedBytes: BigInt(addedBytes) };
    return { done, ...sizes, snapshot, waiting, warning: warnings.join('; ') };
  };
}
