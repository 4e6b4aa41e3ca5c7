import type { PodStatus } from '../../../gen/berth/v1/pod_pb.ts';
import { isLost, isOfStatefulSet, isStateful } from '../../../libs/model/pods/pod-marks.ts';
import { checkPod, putStatus, removePod } from '../../../libs/model/pods/pod-operations.ts';
import { isFinal, isTerminating, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import { check, type Transaction } from '../../../libs/transport/store/operations.ts';
import type { ControllerContext } from '../context.ts';
import type { NodeSilence } from './node-controller.ts';
import { isSilent, readyConditionOf } from './node-status.ts';
import { inMassSilence } from './silence.ts';
import { asLost, asReachable, asUnreachable, toleratedSilenceMs } from './unreachable-status.ts';

const PERIOD_MAX_MS = 250;
const MASS_SILENCE_MESSAGE = 'most nodes went silent at once, so their pods are not being replaced';

function withStatus(pod: PodRecord, status: PodStatus | undefined): Transaction {
  return status ? [checkPod(pod), putStatus(pod, status)] : [];
}

/**
 * Handles the pods of silent and deleted nodes. On a silent node a pod turns not ready, and later lost, which lets its
 * workload replace it. Both changes are undone if the node returns. The pods of a deleted node are removed.
 */
export function startLostPods(term: Term, context: ControllerContext, { periodMs, silentMs }: NodeSilence): void {
  const { pods, settings } = context;
  const nodes = context.informer(kinds.Node);
  /** When each silent node's Ready condition turned Unknown, on the wall clock. */
  const silentSinceMs = new Map<string, number>();
  /** Nodes that have returned or been deleted, and whose pods may need a write. */
  const toRecheck = new Set<string>();
  const warned = new Set<string>();
  let replaceTokens = 0;
  let refilledAtMs = performance.now();

  function track(name: string): void {
    const node = nodes.items.get(name);
    if (isSilent(node)) silentSinceMs.set(name, Date.parse(readyConditionOf(node)?.lastTransitionTime ?? '') || 0);
    else {
      silentSinceMs.delete(name);
      warned.delete(name);
      toRecheck.add(name);
    }
  }

  function onSilentNode(pod: PodRecord, mayReplace: boolean): Transaction {
    if (isFinal(pod.status)) return [];
    const stopping = isTerminating(pod) && !isStateful(pod);
    if (isLost(pod)) return stopping ? removePod(pod) : [];
    // Any workload but a StatefulSet would replace a lost pod, so its stateful pods never turn lost.
    if (isStateful(pod) && !isOfStatefulSet(pod)) return withStatus(pod, asUnreachable(pod));
    const waitMs = (stopping ? undefined : toleratedSilenceMs(pod.spec)) ?? settings.replacePodsAfter;
    if (!mayReplace || replaceTokens < 1 || silentMs(pod.node) < waitMs) return withStatus(pod, asUnreachable(pod));
    replaceTokens--;
    return withStatus(pod, asLost(pod));
  }

  function silentWrites(): Transaction[] {
    const nowMs = performance.now();
    const earned = ((nowMs - refilledAtMs) * settings.replaceRate) / 1000;
    replaceTokens = Math.min(settings.replaceRate, replaceTokens + earned);
    refilledAtMs = nowMs;
    const readyNodes = nodes.items.size - silentSinceMs.size;
    const windowMs = Math.max(settings.replacePodsAfter, settings.nodeUnknownAfter);
    const spared = inMassSilence(silentSinceMs, { readyNodes, windowMs });
    for (const name of spared) {
      const node = nodes.items.get(name);
      if (node === undefined || warned.has(name) || silentMs(name) < settings.replacePodsAfter) continue;
      warned.add(name);
      context.record(node, { type: 'Warning', reason: 'ReplacementPaused', message: MASS_SILENCE_MESSAGE });
    }
    return [...silentSinceMs.keys()].flatMap((name) =>
      [...pods.onNode(name).values()].map((pod) => onSilentNode(pod, !spared.has(name))),
    );
  }

  function recheckWrites(name: string): Transaction[] {
    const held = silentSinceMs.has(name) ? [] : [...pods.onNode(name).values()];
    // The Node may be so new that its pods reached the caches first, so the removal checks that it is really missing.
    const stillMissing = check({ collection: kinds.Node.collection, key: name, ifRevision: 0n });
    const writes = held
      .map((pod) => (nodes.items.has(name) ? withStatus(pod, asReachable(pod)) : [stillMissing, ...removePod(pod)]))
      .filter((transaction) => transaction.length > 0);
    if (writes.length === 0) toRecheck.delete(name);
    return writes;
  }

  for (const name of nodes.items.keys()) track(name);
  for (const pod of pods.pods.values()) toRecheck.add(pod.node);
  nodes.onChange(track, term.signal);
  pods.onChange((_key, next) => {
    if (next?.node && !nodes.items.has(next.node)) toRecheck.add(next.node);
  }, term.signal);
  term.addWorkerLoop('lost pods', Math.min(periodMs, PERIOD_MAX_MS), async () => {
    await context.commit([...silentWrites(), ...[...toRecheck].flatMap(recheckWrites)]);
  });
}
