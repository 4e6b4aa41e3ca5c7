import { join } from 'node:path';
import { NodeService } from '../../gen/berth/internal/v1/node_pb.ts';
import {
  backoffMs,
  createDeferred,
  createScope,
  settlesWithin,
  sleep,
  untilAborted,
} from '../../libs/basics/async/wait.ts';
import { hasCode } from '../../libs/basics/errors/berth-error.ts';
import { metrics } from '../../libs/basics/metrics/metrics.ts';
import { subjects } from '../../libs/transport/bus/subjects.ts';
import { createManager } from '../../libs/transport/manager/manager.ts';
import type { Term } from '../../libs/transport/manager/term.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import type { RunningService } from '../../libs/transport/service/service.ts';
import { serveAccess } from './access/access.ts';
import { createNodeCommands } from './commands/commands.ts';
import { releaseCopies } from './disks/copies/copies.ts';
import { openDisks } from './disks/disks.ts';
import { addDiskHandlers } from './disks/moves/steps.ts';
import { serveDiskSession } from './disks/sessions.ts';
import { stopPodsOf } from './node/leftovers.ts';
import type { LocalNode } from './node/local-node.ts';
import { describeNode, nodeFactsOf } from './node/machine.ts';
import { agentsFolder, type OpenNode, openNode } from './node/open-node.ts';
import { openPodSources } from './pod/pod-sources.ts';
import { type AgentContext, JOIN_RETRY, joiningNode } from './protocol/join.ts';
import { createMembership } from './protocol/membership.ts';
import { createOfferSender } from './protocol/offers.ts';
import { createStatusReporter } from './protocol/status-reporter.ts';
import type { AgentSettings } from './settings.ts';
import { shareEngineOf } from './system/as-root.ts';

export { stopLeftoverPods } from './node/leftovers.ts';
export type { AgentContext };

const LAST_REPORT_WAIT_MS = 1_000;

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

  const mayRun = (uid: string): boolean => opened.pods.mayRun(uid);
  const restartContainers = (uid: string, cause: string): void => opened.pods.restartContainers(uid, cause);
  const disks = await openDisks({
    name,
    address: facts.address,
    folder,
    api,
    log,
    settings,
    mayRun,
    restartContainers,
    report: reporter.reportData,
  });
  const opened: OpenNode = await openNode(
    { ...facts, folder, api, log, settings, disks, report: reporter.report },
    bus,
  );
  const { node, pods } = opened;
  shareEngineOf(node);
  const { snapshots, readStaticPods, problems } = await openPodSources(node, pods, reporter);
  pods.release();
  const local: LocalNode = { name, host: facts.address, folder, bus, log, api, pods };
  // Modules offer their work to operations here, with commands.addHandler.
  const commands = createNodeCommands(local, settings);
  addDiskHandlers(commands, disks);
  const offered = createDeferred();
  offered.promise.catch(() => {});
  const sendOffer = createOfferSender(sender);

  async function heartbeats(signal: AbortSignal): Promise<void> {
    await joined().catch((refusal) => {
      offered.reject(refusal);
      throw refusal;
    });
    while (!signal.aborted) {
      sendOffer(describeNode(node, node.runtimes, disks.inventory()), snapshots.applied());
      offered.resolve();
      await sleep(settings.heartbeat, signal);
    }
  }

  async function followSnapshots(signal: AbortSignal): Promise<void> {
    const unsubscribe = bus.subscribe(subjects.node(name, 'pods'), ({ data }) => snapshots.receive(data));
    // Asking once also proves the saved token, so a node that the cluster has forgotten joins again.
    for (let failures = 1; !signal.aborted; failures++) {
      try {
        const { snapshot } = await createClient(NodeService, api).getSnapshot({}, { signal });
        if (snapshot) await snapshots.receive(snapshot);
        await untilAborted(signal);
      } catch (err) {
        log[hasCode(err, 'PermissionDenied', 'Unauthenticated') ? 'error' : 'debug'](
          { err },
          'first snapshot not fetched',
        );
        await sleep(backoffMs(failures, JOIN_RETRY), signal);
      }
    }
    unsubscribe();
  }

  function setup(term: Term): void {
    term.addRunnable('snapshots', followSnapshots);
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

  return {
    local,
    ready: () => offered.promise,
    health: () => ({ ...manager.health(), problems: [...manager.health().problems, ...problems()] }),
    async stopPods() {
      if (closed) return closed.then(() => stopPodsOf(name, home, log));
      await pods.suspendAll();
      await disks.close();
      await releaseCopies(folder).catch((err) => log.warn({ err }, 'volumes left mounted'));
      await settlesWithin(LAST_REPORT_WAIT_MS, reporter.flushed());
    },
    close() {
      reporting.abort();
      closed ??= Promise.all([manager.close(), opened.close(), disks.close(), api.close()]).then(() => {});
      return closed;
    },
  };
}
