import { createWakeup } from '../../../libs/basics/async/wakeup.ts';
import type { ValuesOf } from '../../../libs/basics/process/settings.ts';
import type { DiskLedger } from '../../../libs/decisions/placement/disks/ledger.ts';
import { Scheduler } from '../../../libs/decisions/placement/scheduler.ts';
import { ClusterState } from '../../../libs/decisions/placement/state/cluster-state.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { settings } from '../settings.ts';
import type { BindClient } from './bind-client.ts';
import type { SchedulerCaches } from './caches.ts';
import { runSchedulingLoop } from './scheduling-loop.ts';
import { type StateSync, startStateSync } from './state-sync.ts';
import { startWaitReporter } from './wait-reporter.ts';

/** One cluster's scheduler for one term, with the caches that feed it. */
export interface ClusterScheduler {
  readonly scheduler: Scheduler;
  readonly sync: StateSync;
  readonly caches: SchedulerCaches;
}

export interface ClusterSchedulerOptions {
  readonly caches: SchedulerCaches;
  readonly bindClient: BindClient;
  readonly values: ValuesOf<typeof settings>;
  readonly ledger?: DiskLedger;
}

/** Schedules one cluster's pods until the term ends. The caches must have caught up. */
export function startClusterScheduler(term: Term, options: ClusterSchedulerOptions): ClusterScheduler {
  const { caches, bindClient, values, ledger } = options;
  const { placementStrategy, diskAntiAffinity, reasonRefresh } = values;
  const scheduler = new Scheduler(new ClusterState(placementStrategy, { diskAntiAffinity, disks: ledger }));
  const wakeup = createWakeup();
  const sync = startStateSync(term, caches, scheduler, wakeup.notify);
  const shared = { scheduler, sync, bindClient };
  const reporter = startWaitReporter(term, { ...shared, pods: caches.pods, refreshMs: reasonRefresh });
  term.addRunnable('decider', (signal) => runSchedulingLoop({ ...shared, reporter, wakeup }, signal));

  return { scheduler, sync, caches };
}
