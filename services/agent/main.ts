import { join } from 'node:path';
import { createDeferred, createScope, settlesWithin } from '../../libs/basics/async/wait.ts';
import { createWakeup } from '../../libs/basics/async/wakeup.ts';
import { metrics } from '../../libs/basics/metrics/metrics.ts';
import { createManager } from '../../libs/transport/manager/manager.ts';
import type { Term } from '../../libs/transport/manager/term.ts';
import type { RunningService } from '../../libs/transport/service/service.ts';
import { serveAccess } from './access/access.ts';
import { createHookRunner } from './access/backup-hooks.ts';
import { createNodeCommands } from './commands/commands.ts';
import { releaseCopies } from './disks/copies/copies.ts';
import { openDisks } from './disks/disks.ts';
import { addDiskHandlers } from './disks/moves/steps.ts';
import { serveDiskSession } from './disks/sessions.ts';
import { openPodNetwork, removePodNetwork } from './network/open-network.ts';
import { stopPodsOf } from './node/leftovers.ts';
import type { LocalNode } from './node/local-node.ts';
import { describeNode, nodeFactsOf } from './node/machine.ts';
import { agentsFolder, type OpenNode, openNode } from './node/open-node.ts';
import { openPodSources } from './pod/pod-sources.ts';
import { type AgentContext, joiningNode } from './protocol/join.ts';
import { createMembership } from './protocol/membership.ts';
import { createOfferSender } from './protocol/offers.ts';
import { followSnapshots } from './protocol/snapshots.ts';
import { createStatusReporter } from './protocol/status-reporter.ts';
import type { Runtimes } from './runtimes/runtime.ts';
import type { AgentSettings } from './settings.ts';
import { shareEngineOf } from './system/as-root.ts';

const LAST_REPORT_WAIT_MS = 1_000;
const FIRST_ROUTES_WAIT_MS = 5_000;

export interface RunningAgent extends RunningService {
  readonly local: LocalNode;
  /** Stops the pods gracefully, without failing them, so that the next start runs them again. `close` leaves them. */
  stopPods(): Promise<void>;
}

export async function start(context: AgentContext, settings: AgentSettings): Promise<RunningAgent> {
  const { bus, home } = context;
  const facts = nodeFactsOf(settings, context);
  const { name } = facts;
  const log = context.log.child({ node: name });
  const folder = join(agentsFolder(home), name);
  const sender = { bus, node: name, boot: BigInt(Date.now()) };
  const reporting = createScope();
  const reporter = createStatusReporter(sender, { log, signal: reporting.signal, heartbeatMs: settings.heartbeat });
  const { api, apiAt, joined } = createMembership({ ...context, log }, joiningNode(name, settings.nodeLabel), folder);

  const common = { ...facts, folder, api, log, settings };
  let runtimes: Runtimes | undefined;
  const engineSocket = (): string | undefined => runtimes?.get('container')?.socket;
  const opening = openPodNetwork({
    ...common,
    node: name,
    home,
    bus,
    routes: context.routes,
    engineSocket,
    repairPeriodMs: settings.heartbeat,
  });
  const disks = await openDisks({
    ...common,
    mayRun: (uid) => opened.pods.mayRun(uid),
    restartContainers: (uid, cause) => opened.pods.restartContainers(uid, cause),
    pods: {
      runsOf: (uid) => opened.pods.runsOf(uid),
      killRuns: (uid) => opened.pods.killRuns(uid),
      hasEngine: () => engineSocket() !== undefined,
    },
    report: reporter.reportData,
  });
  const network = await opening;
  const feed = { bus, routes: context.routes ?? network.routes };
  const opened: OpenNode = await openNode({ ...common, disks, network, report: reporter.report }, feed);
  const { node, pods } = opened;
  runtimes = node.runtimes;
  shareEngineOf(node);
  const { snapshots, readStaticPods, problems } = await openPodSources(node, pods, reporter);
  pods.release();
  const local: LocalNode = { name, host: facts.address, folder, bus, log, api, pods };
  // Handlers for operations are registered here, with commands.addHandler.
  const commands = createNodeCommands(local, settings);
  addDiskHandlers(commands, disks, createHookRunner(local, reporting.signal));
  const offered = createDeferred();
  offered.promise.catch(() => {});
  const sendOffer = createOfferSender(sender);
  const offerChanged = createWakeup();
  network.onChange(offerChanged.notify);
  disks.replicas.onChange(offerChanged.notify);

  async function heartbeats(signal: AbortSignal): Promise<void> {
    await joined().catch((refusal) => {
      offered.reject(refusal);
      throw refusal;
    });
    // The cluster takes a node that says nothing of the pod network to lack it, and publishes every pod's ports for it.
    if (network.describe().status === undefined) await offerChanged.wait(signal, FIRST_ROUTES_WAIT_MS);
    while (!signal.aborted) {
      sendOffer(describeNode(node, disks.inventory()), snapshots.applied(), disks.replicas.report());
      offered.resolve();
      await offerChanged.wait(signal, settings.heartbeat);
    }
  }

  function setup(term: Term): void {
    term.addRunnable('snapshots', (signal) => followSnapshots(local, snapshots, signal));
    term.addRunnable('access', (signal) =>
      serveAccess(local, { apiAt, signal, onDisk: serveDiskSession(disks.context) }),
    );
    commands.serve(term);
    metrics.agentPods.report(term.signal, () => [[pods.list().length, name]]);
    term.addRunnable('heartbeats', heartbeats);
    if (settings.staticPods) term.addWorkerLoop('static-pods', settings.staticPodsPeriod, readStaticPods);
  }

  const manager = createManager({ setup, log });
  manager.run();
  let closed: Promise<void> | undefined;
  const removeNetwork = (): Promise<void> =>
    removePodNetwork(home).catch((err) => log.warn({ err }, "the pod network's links and rules not removed"));

  return {
    local,
    ready: () => offered.promise,
    health: () => ({ ...manager.health(), problems: [...manager.health().problems, ...problems()] }),
    async stopPods() {
      if (closed) return closed.then(() => stopPodsOf(name, home, log)).then(removeNetwork);
      await pods.suspendAll();
      await disks.close();
      await releaseCopies(folder).catch((err) => log.warn({ err }, 'volumes left mounted'));
      await network.close();
      await removeNetwork();
      await settlesWithin(LAST_REPORT_WAIT_MS, reporter.flushed());
    },
    close() {
      reporting.abort();
      const closeNode = (): Promise<void> => opened.close().finally(network.close);
      closed ??= Promise.all([manager.close(), closeNode(), disks.close(), api.close()]).then(() => {});
      return closed;
    },
  };
}
