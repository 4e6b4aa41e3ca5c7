import { Action, type Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { toleratesCordon } from '../../../libs/decisions/placement/constraints/taints.ts';
import { holdsCapacity, isFinal, isTerminating, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { usesDisks } from '../../../libs/model/volumes/claims.ts';
import { LARGE_TRANSACTION_MAX_WRITES } from '../../../libs/transport/store/operations.ts';
import { createDiskRoom, type DiskAnswer, type DiskRoom } from './disk-capacity.ts';
import { gangKeyOf, gangShortfall } from './gangs.ts';
import { createRoom, type Fleet, type Room } from './node-capacity.ts';

export interface Decision {
  /** Its position in the scheduler's request. */
  readonly index: number;
  readonly key: string;
  readonly uid: string;
  readonly node: string;
  readonly binpack?: boolean;
}

export interface Admitted {
  readonly decision: Decision;
  readonly pod: PodRecord;
  /** What makes or guards its volumes, and goes in the transaction of its binding. */
  volumes?: readonly Operation[];
}

export interface Review {
  /** Each unit must be committed whole: one pod, or a gang. */
  readonly units: Admitted[][];
  readonly refusals: { index: number; reason: string }[];
  /** To be reviewed again once the units are committed. */
  readonly postponed: Decision[];
}

interface Accounts {
  readonly fleet: Fleet;
  readonly room: Room;
  readonly disks: DiskRoom;
}

/** A charge that succeeded can be taken back. */
type Outcome = Exclude<DiskAnswer, { operations: unknown }> | { undo(): void };

function objection({ node }: Decision, pod: PodRecord, fleet: Fleet): string | undefined {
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
  if (
    replaces !== '' &&
    [...fleet.podsOn(node)].some((other) => other.metadata.uid === replaces && holdsCapacity(other))
  )
    return `the pod it replaces is still on ${node}`;
  return undefined;
}

function chargeWithDisks(member: Admitted, unit: readonly Admitted[], { room, disks }: Accounts): Outcome {
  const { decision, pod } = member;
  const { node } = decision;
  const kept = disks.keptFor(pod, node);
  room.unkeep(node, kept);
  const refusal = room.take(node, pod.spec);
  function undo(): void {
    if (refusal === undefined) room.giveBack(node, pod.spec);
    room.unkeep(node, kept, -1);
    disks.giveBack(pod);
  }
  const answer = refusal === undefined ? disks.take(pod, decision, unit) : { refusal };
  if (!('operations' in answer)) {
    undo();
    return answer;
  }
  member.volumes = answer.operations;
  return { undo };
}

function charge(member: Admitted, unit: readonly Admitted[], accounts: Accounts): Outcome {
  const { decision, pod } = member;
  const { fleet, room } = accounts;
  const objected = objection(decision, pod, fleet);
  if (objected === undefined && usesDisks(pod.spec)) return chargeWithDisks(member, unit, accounts);
  const refusal = objected ?? room.take(decision.node, pod.spec);
  return refusal === undefined ? { undo: () => room.giveBack(decision.node, pod.spec) } : { refusal };
}

/** How many keys the unit's bindings and new volumes take. */
export function writesIn(unit: readonly Admitted[]): number {
  const puts = ({ volumes }: Admitted): number => volumes?.filter(({ action }) => action === Action.PUT).length ?? 0;
  return unit.reduce((sum, member) => sum + 1 + puts(member), 0);
}

/** For a unit whose members each fit. */
function objectionToGang(unit: readonly Admitted[], fleet: Fleet): string | undefined {
  const gang = unit[0] && gangKeyOf(unit[0].pod);
  if (gang === undefined) return undefined;
  return writesIn(unit) > LARGE_TRANSACTION_MAX_WRITES
    ? `a gang's pods and new volumes can number at most ${LARGE_TRANSACTION_MAX_WRITES} together`
    : gangShortfall(fleet.podsOfGang(gang), unit.length);
}

function reviewUnit(unit: Admitted[], accounts: Accounts, review: Review): void {
  const outcomes = unit.map((member) => charge(member, unit, accounts));
  const fits = outcomes.every((outcome) => 'undo' in outcome);
  const toAll = fits ? objectionToGang(unit, accounts.fleet) : undefined;
  if (fits && toAll === undefined) {
    review.units.push(unit);
    return;
  }
  const reasons = outcomes.map((outcome) => ('refusal' in outcome ? outcome.refusal : toAll));
  const first = reasons.find((reason) => reason !== undefined);
  for (const outcome of outcomes) if ('undo' in outcome) outcome.undo();
  for (const [position, { decision }] of unit.entries()) {
    const reason = reasons[position] ?? `another pod of its gang was refused: ${first}`;
    if (first === undefined) review.postponed.push(decision);
    else review.refusals.push({ index: decision.index, reason });
  }
}

/** Checks the scheduler's decisions against what is committed. One that is already on disk needs nothing more. */
export function reviewBinds(decisions: readonly Decision[], fleet: Fleet): Review {
  const review: Review = { units: [], refusals: [], postponed: [] };
  const units = new Map<string, Admitted[]>();
  const seen = new Set<string>();
  for (const decision of decisions) {
    const { index, key, uid, node } = decision;
    const pod = fleet.pod(key);
    if (pod?.metadata.uid !== uid) review.refusals.push({ index, reason: 'the pod is gone' });
    else if (seen.has(key)) review.refusals.push({ index, reason: 'the request names the pod twice' });
    else if (pod.node !== node) {
      const name = gangKeyOf(pod) ?? key;
      const unit = units.get(name) ?? [];
      unit.push({ decision, pod });
      units.set(name, unit);
    }
    seen.add(key);
  }

  const room = createRoom(fleet);
  const disks = createDiskRoom(fleet.disks);
  try {
    for (const unit of units.values()) reviewUnit(unit, { fleet, room, disks }, review);
  } finally {
    disks.close();
  }
  return review;
}
