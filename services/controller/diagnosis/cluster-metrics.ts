import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import { metrics } from '../../../libs/basics/metrics/metrics.ts';
import { countBy, type Reading } from '../../../libs/basics/metrics/polled-gauge.ts';
import { healthOf, kindsWithHealth } from '../../../libs/decisions/kinds/definitions.ts';
import { nodeHealth } from '../../../libs/model/health/fleet-health.ts';
import { HEALTH_STATES } from '../../../libs/model/health/health.ts';
import { podHealth } from '../../../libs/model/health/pod-health.ts';
import {
  isFinal,
  isReady,
  isTerminating,
  type PodRecord,
  waitsForNode,
  wholePod,
} from '../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { faultyDisksOf } from '../../../libs/model/volumes/disk-faults.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { Caches } from '../caches.ts';
import { reportProtectionMetrics } from './protection-metrics.ts';

const POD_STATES = ['waiting', 'not-ready', 'ready', 'terminating', 'succeeded', 'failed'];
const NODE_STATES = ['ready', 'cordoned', 'unknown'];
const MAIN_PHASES = ['Pending', 'Succeeded', 'Failed'];

function podState(pod: PodRecord): string {
  if (isFinal(pod.status)) return pod.status?.phase.toLowerCase() ?? '';
  if (isTerminating(pod)) return 'terminating';
  if (waitsForNode(pod)) return 'waiting';
  return isReady(pod.status) ? 'ready' : 'not-ready';
}

function nodeState(node: Node): string {
  const { state, word } = nodeHealth(node);
  return state === 'healthy' ? word.toLowerCase() : 'unknown';
}

function countByHealth({ pods, informer }: Caches): Reading<[string, string]>[] {
  const nowMs = Date.now();
  // Most pods are ready, and assembling a whole Pod for each of them would be slow in a large fleet.
  const ofPod = (pod: PodRecord) => (podState(pod) === 'ready' ? 'healthy' : podHealth(wholePod(pod), nowMs).state);
  return kindsWithHealth.flatMap((kind) => {
    const counts =
      kind === kinds.Pod
        ? countBy(pods.pods.values(), ofPod, HEALTH_STATES)
        : countBy(informer(kind).items.values(), (object) => healthOf(object, nowMs)?.state ?? '', HEALTH_STATES);
    return counts.map(([count, state]) => [count, kind.name, state] as const);
  });
}

function longestWaitSeconds(pods: Iterable<PodRecord>): number {
  const nowMs = Date.now();
  let sinceMs = nowMs;
  for (const pod of pods) {
    if (waitsForNode(pod)) sinceMs = Math.min(sinceMs, Date.parse(pod.metadata.creationTimestamp));
  }
  return (nowMs - sinceMs) / 1000;
}

const phaseOf = ({ status }: { status?: { phase: string } }): string => status?.phase || 'Pending';

/** Counts the cluster's objects at each scrape. Only the leader does, so that nothing is counted twice. */
export function reportClusterMetrics({ signal }: Term, caches: Caches): void {
  const { informer } = caches;
  const { pods } = caches.pods;
  metrics.health.report(signal, () => countByHealth(caches));
  metrics.pods.report(signal, () => countBy(pods.values(), podState, POD_STATES));
  metrics.longestWait.report(signal, () => [[longestWaitSeconds(pods.values())]]);
  metrics.nodes.report(signal, () => countBy(informer(kinds.Node).items.values(), nodeState, NODE_STATES));
  metrics.volumes.report(signal, () => countBy(informer(kinds.PersistentVolume).items.values(), phaseOf, ['Bound']));
  metrics.moves.report(signal, () => countBy(informer(kinds.VolumeMove).items.values(), phaseOf, MAIN_PHASES));
  metrics.operations.report(signal, () => countBy(informer(kinds.Operation).items.values(), phaseOf, MAIN_PHASES));
  reportProtectionMetrics(signal, caches);
  metrics.diskFaults.report(signal, () => [
    [[...informer(kinds.NodeLocalStorage).items.values()].flatMap(faultyDisksOf).length],
  ]);
}
