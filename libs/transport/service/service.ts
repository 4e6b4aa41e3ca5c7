import { BerthError } from '../../basics/errors/berth-error.ts';
import type { Logger } from '../../basics/process/logger.ts';
import type { Bus } from '../bus/bus.ts';
import type { ElectionOptions, LeaseClient } from '../manager/election.ts';
import type { ManagerHealth } from '../manager/manager.ts';
import type { Term } from '../manager/term.ts';
import type { Authenticate, ServingConfig } from '../rpc/server.ts';
import type { Store } from '../store/store.ts';
import type { ClusterKeys } from '../trust/keys.ts';
import { secretMatcher } from '../trust/secret-matcher.ts';
import type { LocalServer } from './servers.ts';

/** What a service is started with, whether it has a process to itself or shares one. */
export interface ServiceContext extends ServingConfig {
  readonly bus: Bus;
  readonly log: Logger;
  /** $BERTH_HOME. A service keeps its files in a folder of its own name under it. */
  readonly home: string;
  readonly keys: ClusterKeys;
  /** Proves to one service that a gRPC call comes from another. */
  readonly serviceToken: string;
  readonly leaseTtlMs: number;
  /** See AcquireLeaseRequest.seat. Empty when replicas may run side by side. */
  readonly seat: string;
  /** Set in `berth up --listen`. */
  readonly server?: LocalServer;
}

export interface RunningService {
  /** "host:port", for a service that users connect to. */
  readonly address?: string;
  /** Resolves once this replica is doing the service's work: for one that is elected, when it first leads. */
  ready(): Promise<void>;
  health(): ManagerHealth;
  /** Called at each readiness probe. Fails if a dependency that this replica needs to serve calls does not answer. */
  probe?(): Promise<void>;
  /** Takes no more work from users, and resolves when what is under way is done. The caller bounds the wait. */
  drain?(): Promise<void>;
  close(): Promise<void>;
}

/** The election among a service's replicas. A replica that has lost the bus cannot work, so it lets its lease lapse. */
export function electionFor(role: string, store: Store, context: ServiceContext): ElectionOptions {
  const leases: LeaseClient = {
    releaseLease: (...call) => store.leases.releaseLease(...call),
    async acquireLease(...call) {
      if (context.bus.isConnected()) return store.leases.acquireLease(...call);
      throw new BerthError('Unavailable', 'NATS is unreachable');
    },
  };
  return { leases, lease: role, ttlMs: context.leaseTtlMs, seat: context.seat };
}

/** Holds the state that a leader's gRPC handlers use, which exists only during a term. */
export interface TermSlot<State> {
  set(term: Term, state: State): void;
  /** Fails as Unavailable between terms, which sends the caller to look for the leader. */
  get(): State;
}

export function createTermSlot<State>(role: string): TermSlot<State> {
  let held: State | undefined;
  return {
    set(term, state) {
      if (term.signal.aborted) return;
      held = state;
      term.signal.addEventListener('abort', () => {
        held = undefined;
      });
    },
    get() {
      if (held === undefined) throw new BerthError('Unavailable', `this ${role} replica does not lead`);
      return held;
    },
  };
}

/** Admits calls from Berth's other services. */
export function servicesOnly({ serviceToken }: Pick<ServiceContext, 'serviceToken'>): Authenticate<void> {
  const isServiceToken = secretMatcher(serviceToken);
  return (token) => {
    if (!isServiceToken(token)) throw new BerthError('Unauthenticated', 'wrong service token');
  };
}
