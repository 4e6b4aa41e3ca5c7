import { randomUUID } from 'node:crypto';
import { backoffMs, createDeferred, createScope, settlesWithin, sleep, untilAborted } from '../../basics/async/wait.ts';
import { invalid, messageOf, refuse } from '../../basics/errors/berth-error.ts';
import { metrics } from '../../basics/metrics/metrics.ts';
import { type Logger, silentLogger } from '../../basics/process/logger.ts';
import type { CommandRoute } from '../commands/delivery.ts';
import { type ClusterClient, type ClusterClients, createClusterClients } from './cluster-clients.ts';
import { checkLeaseTtl, createElection, type Election, type ElectionOptions } from './election.ts';
import { type Cache, createSupervisor, type OpenTerm, openTerm, type Term } from './term.ts';

const SETUP_RETRY = { firstMs: 200, maxMs: 30_000 };
const CLOSE_TIMEOUT_MS = 5_000;

export interface ManagerOptions {
  /** Called at the start of every term to add its caches, loops and runnables. A throw gives the lease up. */
  setup(term: Term): void | Promise<void>;
  /** Without one, this replica always leads. */
  readonly election?: ElectionOptions;
  /** Followed while on standby too, and caught up before each setup. */
  readonly caches?: readonly Cache[];
  /** Where each term's `commands` are sent. A BerthClient can be passed here. */
  readonly commands?: CommandRoute;
  readonly log?: Logger;
  /** How long `close` waits for work to end. */
  readonly closeTimeoutMs?: number;
}

export interface ManagerHealth {
  readonly leading: boolean;
  /** Another replica is known to lead. Neither this nor `leading` holds while the lease is out of reach. */
  readonly standby: boolean;
  /** Empty when all is well. */
  readonly problems: readonly string[];
}

export interface Manager<Cluster extends ClusterClient = ClusterClient> {
  readonly identity: string;
  readonly clusters: ClusterClients<Cluster>;
  /** Checks the options. Starts nothing. */
  prepare(): void;
  /** Campaigns in the background until `close`, or until `signal` aborts. */
  run(signal?: AbortSignal): void;
  /** Resolves when the first term is under way. */
  leading(): Promise<void>;
  health(): ManagerHealth;
  /** Ends the term, waits a bounded time for its work, and releases the lease. Safe to call twice. */
  close(): Promise<void>;
}

function uncontested(): Election {
  let term = 0n;
  return {
    win: async () => ++term,
    hold: (_term, signal) => untilAborted(signal),
    release: async () => {},
    isTaken: () => false,
    problem: () => undefined,
  };
}

export function createManager<Cluster extends ClusterClient = ClusterClient>(
  options: ManagerOptions,
): Manager<Cluster> {
  const { log = silentLogger, caches = [], closeTimeoutMs = CLOSE_TIMEOUT_MS } = options;
  const identity = randomUUID();
  const clusters = createClusterClients<Cluster>();
  const election = options.election ? createElection(options.election, identity, log) : uncontested();
  const campaigning = createScope();
  // Outlives the campaign, so that a term's last writes can still be read back.
  const following = createScope();
  const standby = createSupervisor(following.signal, log);
  const firstTerm = createDeferred();
  let current: OpenTerm | undefined;
  let heldTerm: bigint | undefined;
  let setupProblem: string | undefined;
  let campaign: Promise<void> | undefined;
  let closed: Promise<void> | undefined;

  async function start(opened: OpenTerm): Promise<void> {
    const { signal } = opened.term;
    await Promise.race([Promise.all(caches.map((cache) => cache.catchUp())), untilAborted(signal)]);
    if (signal.aborted) return;
    await options.setup(opened.term);
    if (!signal.aborted) await opened.begin();
  }

  async function lead(id: bigint): Promise<void> {
    const scope = createScope(campaigning.signal);
    const fence = options.election && { lease: options.election.lease, term: id };
    const opened = openTerm({ id, fence, signal: scope.signal, log }, options.commands);
    const held = election.hold(id, scope.signal).finally(() => scope.abort());
    try {
      await start(opened);
      setupProblem = undefined;
      if (!scope.signal.aborted) {
        current = opened;
        if (fence) {
          log.info({ term: id }, 'leading');
          metrics.terms.inc({ lease: fence.lease });
        }
        firstTerm.resolve();
      }
    } catch (error) {
      if (!scope.signal.aborted) {
        setupProblem = `setup failed: ${messageOf(error)}`;
        log.error({ err: error }, 'setup failed; giving up the lease');
        scope.abort();
      }
    }
    await held;
    if (current && !campaigning.signal.aborted) log.warn({ term: id }, 'lost the lease');
    current = undefined;
    await opened.supervisor.drained();
  }

  async function release(): Promise<void> {
    const term = heldTerm;
    heldTerm = undefined;
    if (term !== undefined) await election.release(term);
  }

  async function runCampaign(): Promise<void> {
    for (let failures = 0; !campaigning.signal.aborted; ) {
      heldTerm = await election.win(campaigning.signal);
      if (heldTerm === undefined) return;
      await lead(heldTerm);
      await release();
      failures = setupProblem === undefined ? 0 : failures + 1;
      if (failures > 0) await sleep(backoffMs(failures, SETUP_RETRY), campaigning.signal);
    }
  }

  async function shutDown(): Promise<void> {
    campaigning.abort();
    if (campaign && !(await settlesWithin(closeTimeoutMs, campaign))) log.warn('work did not end in time');
    await release();
    following.abort();
    await settlesWithin(closeTimeoutMs, standby.drained());
    for (const name of clusters.names()) clusters.remove(name);
  }

  const manager: Manager<Cluster> = {
    identity,
    clusters,
    prepare() {
      const { lease, ttlMs } = options.election ?? {};
      if (lease === '') invalid('an election needs the name of a lease');
      if (ttlMs !== undefined) checkLeaseTtl(ttlMs);
    },
    run(signal) {
      if (campaign || closed) refuse('a manager runs only once');
      manager.prepare();
      for (const cache of caches) standby.start('cache', (stop) => cache.run(stop));
      campaign = runCampaign();
      if (signal) void untilAborted(signal).then(manager.close);
    },
    leading: () => firstTerm.promise,
    health: () => ({
      leading: current !== undefined,
      standby: election.isTaken(),
      problems: [
        ...[setupProblem, election.problem()].filter((problem) => problem !== undefined),
        ...standby.problems(),
        ...(current?.supervisor.problems() ?? []),
      ],
    }),
    close() {
      closed ??= shutDown();
      return closed;
    },
  };
  return manager;
}
