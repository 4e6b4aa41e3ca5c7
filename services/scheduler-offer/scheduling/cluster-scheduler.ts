import { createWakeup } from '../../../libs/basics/async/wakeup.ts';
import type { ValuesOf } from '../../../libs/basics/process/settings.ts';
import type { DiskLedger } from '../../../libs/decisions/placement/disks/ledger.ts';
import { Scheduler } from '../../../libs/decisions/placement/scheduler.ts';
import { ClusterState } from '../../../libs/decisions/placement/state/cluster-state.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { settings } from '../settings.ts';
import type { Courier } from './bind-client.ts';
import type { Sources } from './caches.ts';
import { runDecider } from './scheduling-loop.ts';
import { type Intake, startIntake } from './state-sync.ts';
import { createReporter } from './wait-reporter.ts';

/** What one term's scheduler knows of one cluster. */
export interface Leadership {
  readonly scheduler: Scheduler;
  readonly intake: Intake;
  readonly sources: Sources;
}

export interface PlacingOptions {
  readonly sources: Sources;
  readonly courier: Courier;
  readonly values: ValuesOf<typeof settings>;
  readonly ledger?: DiskLedger;
}

/** Places one cluster's pods for as long as the term lasts. Its sources must have caught up. */
export function startPlacing(term: Term, { sources, courier, values, ledger }: PlacingOptions): Leadership {
  const { placementStrategy, diskAntiAffinity, reasonRefresh } = values;
  const scheduler = new Scheduler(new ClusterState(placementStrategy, { diskAntiAffinity, disks: ledger }));
  const wakeup = createWakeup();
  const intake = startIntake(term, sources, scheduler, wakeup.notify);
  const reporter = createReporter(
    { scheduler, intake, courier, pods: sources.pods, refreshMs: reasonRefresh },
    term.signal,
  );
  term.addRunnable('decider', (signal) => runDecider({ scheduler, intake, reporter, courier, wakeup }, signal));
  term.addRunnable('reporter', reporter.run);
  return { scheduler, intake, sources };
}
