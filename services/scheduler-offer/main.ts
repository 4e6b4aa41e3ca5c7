import { createWakeup } from '../../libs/async/wakeup.ts';
import { LOCAL_CLUSTER } from '../../libs/bus/subjects.ts';
import { createManager } from '../../libs/manager/manager.ts';
import { Fleet } from '../../libs/placement/fleet.ts';
import { Scheduler } from '../../libs/placement/scheduler.ts';
import { announceLeader, createLeaderChannel } from '../../libs/rpc/leader-channel.ts';
import { createRpcServer } from '../../libs/rpc/server.ts';
import {
  createTermSlot,
  electionFor,
  type RunningService,
  type ServiceContext,
  servicesOnly,
} from '../../libs/service/service.ts';
import type { ValuesOf } from '../../libs/settings/settings.ts';
import { connectStore } from '../../libs/store/store.ts';
import { type Leadership, serveQuestions } from './cluster-service.ts';
import { createCourier } from './courier.ts';
import { runDecider } from './decider.ts';
import { createDiskReserver } from './disk-reserver.ts';
import { startIntake } from './intake.ts';
import { createReporter } from './reporter.ts';
import type { settings } from './settings.ts';
import { createSources } from './sources.ts';

const ROLE = 'scheduler-offer';

export async function start(context: ServiceContext, values: ValuesOf<typeof settings>): Promise<RunningService> {
  const { bus, log } = context;
  const cluster = LOCAL_CLUSTER;
  const store = connectStore(context);
  const podSource = createLeaderChannel({ bus, role: 'pod-source', token: context.serviceToken });
  const extender = createLeaderChannel({ bus, role: 'storage-extender', token: context.serviceToken });
  const sources = createSources(context, { cluster, store, podSource, offerLifetimeMs: values.offerLifetime });

  const leadership = createTermSlot<Leadership>(ROLE);
  const server = createRpcServer({ log });
  serveQuestions(server, servicesOnly(context), { sources, leadership });
  const address = await server.listen(context.host, 0);

  const manager = createManager({
    log,
    election: electionFor(ROLE, store, context),
    caches: Object.values(sources),
    setup(term) {
      const scheduler = new Scheduler(
        new Fleet(values.placementStrategy, { diskAntiAffinity: values.diskAntiAffinity }),
      );
      const wakeup = createWakeup();
      const intake = startIntake(term, sources, scheduler, wakeup.ring);
      const courier = createCourier(term, { bus, cluster, timeoutMs: values.bindTimeout });
      const reporter = createReporter(
        { scheduler, intake, courier, pods: sources.pods, refreshMs: values.reasonRefresh },
        term.signal,
      );
      const disks = createDiskReserver(term, { extender, scheduler, onChange: wakeup.ring });
      term.addRunnable('decider', (signal) =>
        runDecider({ scheduler, intake, reporter, courier, disks, wakeup }, signal),
      );
      term.addRunnable('reporter', reporter.run);
      leadership.set(term, { scheduler, intake });
      announceLeader(bus, { role: ROLE, address, term: term.id, signal: term.signal });
    },
  });
  manager.run();
  server.reportHealth(manager.health);

  return {
    ready: manager.leading,
    health: manager.health,
    async close() {
      await Promise.all([manager.close(), server.close()]);
      podSource.close();
      extender.close();
      store.close();
    },
  };
}
