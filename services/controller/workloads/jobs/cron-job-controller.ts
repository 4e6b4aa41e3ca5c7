import type { CronJob } from '../../../../gen/berth/v1/workload_pb.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { controllerOf, keyOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import { putObject, removeObject } from '../../../../libs/model/resources/object-operations.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../../context.ts';
import { type ReconcileResult, startReconciler } from '../../reconcile/reconciler.ts';
import { planCronJob } from './cron-job-plan.ts';

/** Schedules follow the wall clock and timers do not, so a long wait is cut into short ones. */
const WAIT_MAX_MS = 60_000;

export function startCronJobController(term: Term, context: ControllerContext): void {
  const jobs = context.informer(kinds.Job);

  function reconcile(cronJob: CronJob): ReconcileResult<CronJob> {
    const epochMs = Date.now();
    const owned = context.owned(cronJob, kinds.Job);
    const { start, remove, status, missed, nextDueEpochMs } = planCronJob(cronJob, owned, epochMs);
    const next: CronJob = { ...cronJob, status };
    const removals = remove.map((job) => [removeObject(job)]);
    const requeueAfterMs = Math.min(WAIT_MAX_MS, nextDueEpochMs - epochMs);
    if (start === undefined) {
      const message = `the run of ${missed} did not start within startingDeadlineSeconds`;
      const events = missed ? ([{ type: 'Warning', reason: 'MissSchedule', message }] as const) : [];
      return { transactions: removals, next, events, requeueAfterMs };
    }
    if (jobs.items.has(keyOf(metaOf(start)))) {
      const message = `another Job has the name ${metaOf(start).name}`;
      return { events: [{ type: 'Warning', reason: 'FailedCreate', message }], requeueAfterMs };
    }
    // The status is written in the same transaction, so a Job that is deleted later is not started again.
    return { transactions: [...removals, [putObject(start), putObject(next)]], requeueAfterMs };
  }

  const queue = startReconciler(term, context, { kind: kinds.CronJob, reconcile });
  jobs.onChange((_key, next, previous) => {
    for (const metadata of [previous, next].flatMap((job) => job?.metadata ?? [])) {
      const owner = controllerOf(metadata);
      if (owner?.kind === kinds.CronJob.name) queue.add(`${metadata.namespace}/${owner.name}`);
    }
  }, term.signal);
}
