import { toleratesCordon } from '../../libs/placement/taints.ts';
import { holdsRoom, isFinal, isTerminating, type PodRecord } from '../../libs/pods/pod-record.ts';
import { createRoom, type Fleet, type Room } from './room.ts';

export interface Decision {
  /** Its position in the scheduler's request. */
  readonly index: number;
  readonly key: string;
  readonly uid: string;
  readonly node: string;
}

export interface Admitted {
  readonly decision: Decision;
  readonly pod: PodRecord;
}

export interface Review {
  /** Each unit must be committed whole: one pod, or a gang. */
  readonly units: Admitted[][];
  readonly refusals: { index: number; reason: string }[];
}

function objection({ node }: Decision, pod: PodRecord, fleet: Fleet, room: Room): string | undefined {
  if (pod.node !== '') return `the pod is already bound to ${pod.node}`;
  if (isTerminating(pod) || isFinal(pod.status)) return 'the pod has ended';
  const target = fleet.node(node);
  if (target === undefined) return `there is no node ${node}`;
  const pinnedTo = pod.spec.nodeName || (pod.stored.requiredUntil === '' ? pod.stored.requiredNode : '');
  if (pinnedTo !== '' && pinnedTo !== node) return `the pod may run only on ${pinnedTo}`;
  if (pinnedTo === '' && target.spec?.unschedulable && !toleratesCordon(pod.spec.tolerations))
    return `${node} is cordoned`;
  // A lost node that returns must find its pod as it was, and no second copy beside it.
  const { replaces } = pod.stored;
  if (replaces !== '' && [...fleet.podsOn(node)].some((other) => other.metadata.uid === replaces && holdsRoom(other)))
    return `the pod it replaces is still on ${node}`;
  return room.take(node, pod.spec);
}

/** Checks the scheduler's decisions against what is committed. One that is already on disk needs nothing more. */
export function reviewBinds(decisions: readonly Decision[], fleet: Fleet): Review {
  const review: Review = { units: [], refusals: [] };
  const units = new Map<string, Admitted[]>();
  const seen = new Set<string>();
  for (const decision of decisions) {
    const { index, key, uid, node } = decision;
    const pod = fleet.pod(key);
    if (pod?.metadata.uid !== uid) review.refusals.push({ index, reason: 'the pod is gone' });
    else if (seen.has(key)) review.refusals.push({ index, reason: 'the request names the pod twice' });
    else if (pod.node !== node) {
      const name = pod.spec.gang ? `${pod.metadata.namespace} ${pod.spec.gang.name}` : key;
      const unit = units.get(name) ?? [];
      unit.push({ decision, pod });
      units.set(name, unit);
    }
    seen.add(key);
  }

  const room = createRoom(fleet);
  for (const unit of units.values()) {
    const objections = unit.map(({ decision, pod }) => objection(decision, pod, fleet, room));
    const first = objections.find((reason) => reason !== undefined);
    if (first === undefined) {
      review.units.push(unit);
      continue;
    }
    for (const [position, { decision, pod }] of unit.entries()) {
      const own = objections[position];
      if (own === undefined) room.giveBack(decision.node, pod.spec);
      review.refusals.push({ index: decision.index, reason: own ?? `another pod of its gang was refused: ${first}` });
    }
  }
  return review;
}
