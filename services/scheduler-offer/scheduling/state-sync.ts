import { backoffMs, sleep, TIMER_MAX_MS, untilAborted } from '../../../libs/basics/async/wait.ts';
import type { Assignment } from '../../../libs/decisions/placement/assignment/assign.ts';
import { feedLedger, feedMoves } from '../../../libs/decisions/placement/disks/storage-caches.ts';
import { holderOf, type StorageObject } from '../../../libs/decisions/placement/disks/storage-index.ts';
import { toPlacementNode } from '../../../libs/decisions/placement/node.ts';
import {
  type PlacementPod,
  pinExpiryMs,
  prioritiesFrom,
  toPlacementPod,
} from '../../../libs/decisions/placement/pod.ts';
import type { Scheduler } from '../../../libs/decisions/placement/scheduler.ts';
import { NETWORK_NAME } from '../../../libs/model/network/addresses.ts';
import { indexClaimUsers } from '../../../libs/model/pods/claim-users.ts';
import { holdsCapacity, isFinal, isTerminating, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { claimNameOf, isFromSetTemplate, usesDisks } from '../../../libs/model/volumes/claims.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { SchedulerCaches } from './caches.ts';

const REFUSAL_BACKOFF = { firstMs: 50, maxMs: 5_000 };
/** The victims of an accepted preemption count as stopping for this long, even if the feed does not say so. */
const VICTIM_GRACE_MS = 5_000;
const WARM_UP_POLL_MS = 200;
/** How long a new pod waits for the controller to make its claims, before it is reported as unschedulable. */
const CLAIM_WAIT_MS = 3_000;

/** Keeps a scheduler's state equal to the caches, plus the decisions that the caches do not show yet. */
export interface StateSync {
  /** The pod stays charged until the feed shows it bound or gone, or the bind is refused. */
  bindSent(assignment: Assignment): void;
  bindRefused(assignment: Assignment, reason: string): void;
  preemptionSent(victims: readonly PlacementPod[]): void;
  preemptionAccepted(victims: readonly PlacementPod[]): void;
  /** Why the pod's last bind was refused, while it is still without a node. */
  refusalOf(uid: string): string | undefined;
  describe(record: PodRecord): PlacementPod;
}

const isHeldBack = ({ spec, stored }: PodRecord): boolean => spec.schedulingGates.length > 0 || stored.hold !== '';

export function startStateSync(
  term: Term,
  caches: SchedulerCaches,
  scheduler: Scheduler,
  onChange: () => void,
): StateSync {
  const { signal, log } = term;
  const { pods, offers, nodes, namespaces, priorityClasses, budgets, networks, policies, moves } = caches;
  const { state } = scheduler;
  /** These four are keyed by pod uid. */
  const sent = new Map<string, string>();
  const refused = new Map<string, { times: number; reason: string; isBackingOff: boolean }>();
  const preempted = new Set<string>();
  const timers = new Map<string, NodeJS.Timeout>();
  let priorities = prioritiesFrom(priorityClasses.items.values());

  function describe(record: PodRecord): PlacementPod {
    const pod = toPlacementPod(record, priorities, Date.now());
    return preempted.has(pod.uid) ? { ...pod, terminating: true } : pod;
  }

  /** Reads the pod again after a delay, calling `first` before. A pod has one timer, so this cancels an earlier one. */
  function revisit({ key, uid }: PlacementPod, delayMs: number, first?: () => void): void {
    clearTimeout(timers.get(uid));
    const visit = (): void => {
      timers.delete(uid);
      first?.();
      const record = pods.pods.get(key);
      if (record?.metadata.uid === uid) readPod(record);
    };
    if (!signal.aborted) timers.set(uid, setTimeout(visit, Math.min(delayMs, TIMER_MAX_MS)));
  }

  function forgetPod(uid: string): void {
    scheduler.forget(uid);
    sent.delete(uid);
    refused.delete(uid);
    preempted.delete(uid);
    clearTimeout(timers.get(uid));
    timers.delete(uid);
    onChange();
  }

  function awaitsClaims({ metadata, spec }: PodRecord): boolean {
    if (!usesDisks(spec) || !(Math.abs(Date.now() - Date.parse(metadata.creationTimestamp)) < CLAIM_WAIT_MS))
      return false;
    const made = spec.volumes.filter((volume) => volume.ephemeral || isFromSetTemplate(volume));
    return made.some(
      (volume) => !state.disks.storageIndex.claims.has(`${metadata.namespace}/${claimNameOf(metadata.name, volume)}`),
    );
  }

  function readPod(record: PodRecord): void {
    const pod = describe(record);
    const { uid } = pod;
    const sentTo = sent.get(uid);
    if (holdsCapacity(record)) {
      sent.delete(uid);
      refused.delete(uid);
      scheduler.markBound(pod, record.node);
    } else if (isFinal(record.status) || isTerminating(record) || isHeldBack(record)) {
      forgetPod(uid);
      if (record.status?.phase === 'Succeeded') scheduler.finish(pod);
    } else if (sentTo !== undefined) scheduler.markBound(pod, sentTo);
    else if (!refused.has(uid) && awaitsClaims(record)) revisit(pod, CLAIM_WAIT_MS);
    else if (!refused.get(uid)?.isBackingOff) {
      scheduler.submit(pod, record.status?.nominatedNodeName);
      const pinnedMs = pinExpiryMs(record) - Date.now();
      if (pod.requiredNode !== '' && Number.isFinite(pinnedMs) && pinnedMs >= 0) revisit(pod, pinnedMs + 1);
    }
    onChange();
  }

  function readNode(name: string): void {
    const node = nodes.items.get(name);
    try {
      if (node === undefined) state.removeNode(name);
      else if (!state.setNode(toPlacementNode(node, offers.usable(name)))) return;
    } catch (error) {
      log.warn({ err: error, node: name }, 'cannot read an offer, so its node is left out');
      state.removeNode(name);
    }
    changed();
  }

  function readNamespace(name: string): void {
    const namespace = namespaces.items.get(name);
    state.setNamespace(name, namespace && metaOf(namespace).labels);
    changed();
  }

  function readBudget(key: string): void {
    const budget = budgets.items.get(key);
    if (budget) state.budgets.set(key, budget);
    else state.budgets.delete(key);
    changed('sensitive');
  }

  function readPolicy(key: string): void {
    state.setPolicy(key, policies?.items.get(key));
    changed();
  }

  /** Pods wait in groups with equal requests. A claim's change alters its pods' requests, so they are read again. */
  function readStorage(object: StorageObject): void {
    const isVolume = object.$typeName === 'berth.v1.PersistentVolume';
    const claim = isVolume ? holderOf(object) : keyOf(metaOf(object));
    for (const record of usersOf(claim ?? ''))
      if (record.node === '' && !sent.has(record.metadata.uid)) readPod(record);
    changed();
  }

  function readPriorities(): void {
    const before = priorities;
    priorities = prioritiesFrom(priorityClasses.items.values());
    for (const record of pods.pods.values()) {
      const [old, next] = [before(record.spec), priorities(record.spec)];
      if (old.priority !== next.priority || old.mayPreempt !== next.mayPreempt) readPod(record);
    }
  }

  function changed(helps?: 'sensitive'): void {
    scheduler.noteChange(helps);
    onChange();
  }

  const usersOf = indexClaimUsers(pods, signal);
  feedLedger(state.disks, caches, { signal, onChange: readStorage });
  if (moves) feedMoves(state.disks, moves, signal);
  moves?.onChange((_name, next, previous) => next?.status?.phase !== previous?.status?.phase && changed(), signal);
  for (const name of namespaces.items.keys()) readNamespace(name);
  for (const name of nodes.items.keys()) readNode(name);
  for (const key of budgets.items.keys()) readBudget(key);
  for (const key of policies?.items.keys() ?? []) readPolicy(key);
  state.setNetwork(networks?.items.get(NETWORK_NAME));
  for (const record of [...pods.pods.values()].sort((a, b) => Number(a.entry.revision - b.entry.revision))) {
    readPod(record);
  }
  nodes.onChange(readNode, signal);
  offers.onChange((name) => nodes.items.has(name) && readNode(name), signal);
  namespaces.onChange(readNamespace, signal);
  budgets.onChange(readBudget, signal);
  policies?.onChange(readPolicy, signal);
  networks?.onChange((_name, network) => state.setNetwork(network) && changed(), signal);
  priorityClasses.onChange(readPriorities, signal);
  pods.onChange((_key, next, previous) => {
    if (previous && previous.metadata.uid !== next?.metadata.uid) forgetPod(previous.metadata.uid);
    if (next) readPod(next);
  }, signal);
  // Just after a start, a node with free capacity may not have offered yet. So preemption waits until every node has
  // offered, or has had the time to.
  const hasAllOffers = (): boolean => offers.isWarmedUp() || [...nodes.items.keys()].every(offers.usable);
  scheduler.preempting = hasAllOffers();
  term.addRunnable('warm-up', async (stop) => {
    while (!stop.aborted && !hasAllOffers()) await sleep(WARM_UP_POLL_MS, stop);
    scheduler.preempting = true;
    changed();
    await untilAborted(stop);
  });
  signal.addEventListener('abort', () => timers.forEach(clearTimeout));

  return {
    describe,
    refusalOf: (uid) => refused.get(uid)?.reason,
    bindSent: ({ pod, node }) => void sent.set(pod.uid, node),
    bindRefused({ pod, node }, reason) {
      // The feed may already have shown the pod bound or gone.
      if (!sent.delete(pod.uid)) return;
      const times = (refused.get(pod.uid)?.times ?? 0) + 1;
      const refusal = { times, reason: `the bind to ${node} was refused: ${reason}`, isBackingOff: true };
      refused.set(pod.uid, refusal);
      scheduler.forget(pod.uid);
      revisit(pod, backoffMs(times, REFUSAL_BACKOFF), () => {
        refusal.isBackingOff = false;
      });
      onChange();
    },
    preemptionSent(victims) {
      for (const { uid } of victims) preempted.add(uid);
    },
    preemptionAccepted(victims) {
      for (const victim of victims) {
        if (preempted.has(victim.uid) && state.placed.has(victim.uid)) {
          revisit(victim, VICTIM_GRACE_MS, () => preempted.delete(victim.uid));
        } else preempted.delete(victim.uid);
      }
    },
  };
}
