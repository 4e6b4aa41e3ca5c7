import { join } from 'node:path';
import { createScope, untilAborted } from '../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../libs/basics/async/wakeup.ts';
import { messageOf, refuse } from '../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import { trimmedLines } from '../../../libs/basics/text/trim.ts';
import { openRoutesCache, type RoutesCache } from '../../../libs/model/routes/routes-cache.ts';
import type { Bus } from '../../../libs/transport/bus/bus.ts';
import type { Channel } from '../../../libs/transport/rpc/client.ts';
import { type Allocations, openAllocations } from './allocations.ts';
import { networkFolder } from './host/ownership.ts';
import { createReachability, PATIENCE_MS, type Reachability } from './links/reachability.ts';
import { createWireguardSync, loadKeyPair } from './links/wireguard.ts';
import { createReconciler, type Reconciler, type ReconcilerOptions } from './reconciler.ts';
import { createSharedRun } from './shared-run.ts';

/** A pass reads every route, so a machine with many looks them over less often. */
const REPAIR_MS_PER_ROUTE = 10;

export interface MachineOptions {
  readonly home: string;
  /** The address at which peers reach the machine. */
  readonly address: string;
  readonly bus: Bus;
  /** Without these, the network follows the feed itself. */
  readonly routes?: RoutesCache;
  readonly log: Logger;
  /** How often links and routes are compared with what they should be. */
  readonly repairPeriodMs: number;
  /** How long a peer may be silent before it is reported. */
  readonly patienceMs?: number;
}

export interface MachineCapability extends Pick<ReconcilerOptions, 'ownership' | 'joinRefusal'> {
  readonly wireguardLacking: string | undefined;
}

export interface MachineNode {
  /** To api, as the node. */
  readonly api: Channel;
  /** Called after each pass, and for each change to the routes or the problems. */
  onChange(): void;
}

/** The pod network that the nodes of one process share. */
export interface MachineNetwork extends Pick<Reconciler, 'facts' | 'dataPlane'> {
  /** The nodes that have started in this process, by name. */
  readonly nodes: Map<string, MachineNode>;
  readonly routes: RoutesCache;
  readonly allocations: Allocations;
  readonly wireguard: { readonly wireguardKey: string; readonly wireguardLacking: string };
  reachability: Reachability['result'];
  problems(): string[];
  /** Resolves after a pass that began after the call. A failure shows in `failure` and `problems`. */
  reconcile(): Promise<void>;
  /** Why the last pass did not get as far as the links. */
  failure(): string | undefined;
  /** Begins to follow the routes, which takes a node. */
  start(): void;
  /** Leaves the kernel as it is. */
  close(): Promise<void>;
}

export async function openMachineNetwork(
  { home, address, bus, routes: borrowed, log, repairPeriodMs, patienceMs = PATIENCE_MS }: MachineOptions,
  { ownership, wireguardLacking = '', joinRefusal }: MachineCapability,
): Promise<MachineNetwork> {
  const folder = networkFolder(home);
  const nodes = new Map<string, MachineNode>();
  const anyApi = (): Channel => [...nodes.values()][0]?.api ?? refuse('no node is running');
  const channel: Channel = {
    unary: (...call) => anyApi().unary(...call),
    stream: (...call) => anyApi().stream(...call),
    close() {},
  };
  const [allocations, keys, routes] = await Promise.all([
    openAllocations(folder),
    loadKeyPair(folder),
    borrowed ?? openRoutesCache({ bus, channel, file: join(folder, 'routes'), log }),
  ]);
  if (ownership.isTakenOver) await (await import('./host/removal.ts')).removeFromKernel(ownership);

  const scope = createScope();
  const changed = createWakeup();
  let hasRoutes = false;
  let failure: string | undefined;
  let running: Promise<unknown> | undefined;
  const notify = (): void => nodes.forEach((node) => void node.onChange());
  const wireguardKey = wireguardLacking ? undefined : keys.publicKey;
  const reachability = createReachability(notify, patienceMs);
  const reconciler = createReconciler({
    ...{ home, address, allocations, ownership, log, wireguardKey, reachability, joinRefusal },
    routes: routes.table,
    running: () => [...nodes.keys()],
    syncWireguard: createWireguardSync(folder, keys),
    onProblems: notify,
  });

  const reconcile = createSharedRun(async () => {
    if (!hasRoutes || scope.signal.aborted) return;
    const before = failure;
    failure = await reconciler.reconcile().then(
      () => undefined,
      (error) => `the pod network cannot be set up: ${trimmedLines(messageOf(error))[0]}`,
    );
    if (failure && failure !== before) log.error(failure);
    notify();
  });

  void routes.loaded.then(() => {
    hasRoutes = true;
  });
  routes.onChange((changes) => {
    if (scope.signal.aborted) return;
    reconciler.dataPlane()?.routesChanged(changes);
    if (changes.network) changed.notify();
    notify();
  });

  async function keepReconciled(signal: AbortSignal): Promise<void> {
    await Promise.race([routes.loaded, untilAborted(signal)]);
    while (!signal.aborted) {
      await reconcile();
      const periodMs = Math.max(repairPeriodMs, (reconciler.facts()?.routeCount ?? 0) * REPAIR_MS_PER_ROUTE);
      await changed.wait(signal, routes.table.network() || failure || reconciler.dataPlane() ? periodMs : undefined);
    }
  }

  return {
    nodes,
    routes,
    allocations,
    wireguard: { wireguardKey: wireguardKey ?? '', wireguardLacking },
    facts: reconciler.facts,
    dataPlane: reconciler.dataPlane,
    reachability: reachability.result,
    problems: () => [...(failure ? [failure] : []), ...(reconciler.dataPlane()?.problems() ?? [])],
    reconcile,
    failure: () => failure,
    start() {
      running ??= Promise.all([routes.run, reachability.run, keepReconciled].map((loop) => loop(scope.signal)));
    },
    async close() {
      scope.abort();
      await Promise.all([running, reconcile()]);
      await reconciler.close();
      await allocations.save().catch((err) => log.warn({ err }, "cannot save pods' addresses"));
    },
  };
}
