import { Action, type Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { toleratesCordon } from '../../../libs/decisions/placement/constraints/taints.ts';
import { holdsCapacity, isFinal, isTerminating, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { usesDisks } from '../../../libs/model/volumes/claims.ts';
import { LARGE_TRANSACTION_MAX_WRITES } from '../../../libs/transport/store/operations.ts';
import type { PodSourceContext } from '../context.ts';
import { createDiskCapacity, type DiskCapacity, type DiskCharge } from './disk-capacity.ts';
import { gangKeyOf, gangShortfall } from './gangs.ts';
import { refusalOfReplicaNodes } from './new-replicas.ts';
import { createNodeCapacity, type NodeCapacity } from './node-capacity.ts';

export interface RequestedBind {
  /** Its position in the scheduler's request. */
  readonly index: number;
  readonly key: string;
  readonly uid: string;
  readonly node: string;
  readonly binpack?: boolean;
  readonly replicaNodes?: readonly string[];
}

export interface AcceptedBind {
  readonly bind: RequestedBind;
  readonly pod: PodRecord;
  /** The writes and checks for the pod's volumes, which go in the same transaction as its binding. */
  volumes?: readonly Operation[];
}

export interface BindCheck {
  /** Each group is one pod or one gang, and must be committed whole. */
  readonly groups: AcceptedBind[][];
  readonly refusals: { index: number; reason: string }[];
  /** Binds to check again once the groups are committed. */
  readonly postponed: RequestedBind[];
}

interface Accounts {
  readonly context: PodSourceContext;
  readonly capacity: NodeCapacity;
  readonly disks: DiskCapacity;
}

/** A refusal, a postponement, or a charge that succeeded and can be undone. */
type Charge = Exclude<DiskCharge, { operations: unknown }> | { undo(): void };

function refusalOf({ node }: RequestedBind, pod: PodRecord, { pods, nodes }: PodSourceContext): string | undefined {
  if (pod.node !== '') return `the pod is already bound to ${pod.node}`;
  if (isTerminating(pod) || isFinal(pod.status)) return 'the pod has ended';
  const target = nodes.items.get(node);
  if (target === undefined) return `there is no node ${node}`;
  const pinnedTo = pod.spec.nodeName || (pod.stored.requiredUntil === '' ? pod.stored.requiredNode : '');
  if (pinnedTo !== '' && pinnedTo !== node) return `the pod may run only on ${pinnedTo}`;
  if (pinnedTo === '' && target.spec?.unschedulable && !toleratesCordon(pod.spec.tolerations))
    return `${node} is cordoned`;
  // A lost node that returns must find its pod as it was, and no second copy beside it.
  const { replaces } = pod.stored;
  if (replaces === '') return undefined;
  const isThere = [...pods.onNode(node).values()].some((old) => old.metadata.uid === replaces && holdsCapacity(old));
  return isThere ? `the pod it replaces is still on ${node}` : undefined;
}

function chargeWithDisks(member: AcceptedBind, group: readonly AcceptedBind[], { capacity, disks }: Accounts): Charge {
  const { bind, pod } = member;
  const { node } = bind;
  const kept = disks.keptFor(pod, node);
  capacity.unkeep(node, kept);
  const refusal = capacity.take(node, pod.spec, { kept });
  function undo(): void {
    if (refusal === undefined) capacity.release(node, pod.spec);
    capacity.unkeep(node, kept, -1);
    disks.release(pod);
  }
  const diskCharge = refusal === undefined ? disks.take(pod, bind, group) : { refusal };
  if (!('operations' in diskCharge)) {
    undo();
    return diskCharge;
  }
  const failover = capacity.keep(diskCharge.toKeep);
  if ('refusal' in failover) {
    undo();
    return failover;
  }
  member.volumes = diskCharge.operations;
  return {
    undo() {
      failover.undo();
      undo();
    },
  };
}

function charge(member: AcceptedBind, group: readonly AcceptedBind[], accounts: Accounts): Charge {
  const { bind, pod } = member;
  const { context, capacity } = accounts;
  const ruledOut = refusalOf(bind, pod, context) ?? refusalOfReplicaNodes(bind, context.nodes.items);
  if (ruledOut === undefined && usesDisks(pod.spec)) return chargeWithDisks(member, group, accounts);
  const refusal = ruledOut ?? capacity.take(bind.node, pod.spec);
  return refusal === undefined ? { undo: () => capacity.release(bind.node, pod.spec) } : { refusal };
}

/** How many keys the group's bindings and new volumes write. */
export function writesIn(group: readonly AcceptedBind[]): number {
  const puts = ({ volumes }: AcceptedBind): number =>
    volumes?.filter(({ action }) => action === Action.PUT).length ?? 0;
  return group.reduce((sum, member) => sum + 1 + puts(member), 0);
}

/** Why a gang is refused although each of its members fits. */
function refusalOfGang(group: readonly AcceptedBind[], context: PodSourceContext): string | undefined {
  const gang = group[0] && gangKeyOf(group[0].pod);
  if (gang === undefined) return undefined;
  return writesIn(group) > LARGE_TRANSACTION_MAX_WRITES
    ? `a gang's pods and new volumes can number at most ${LARGE_TRANSACTION_MAX_WRITES} together`
    : gangShortfall(context.podsOfGang(gang), group.length);
}

function checkGroup(group: AcceptedBind[], accounts: Accounts, check: BindCheck): void {
  const charges = group.map((member) => charge(member, group, accounts));
  const fits = charges.every((each) => 'undo' in each);
  const gangRefusal = fits ? refusalOfGang(group, accounts.context) : undefined;
  if (fits && gangRefusal === undefined) {
    check.groups.push(group);
    return;
  }
  const reasons = charges.map((each) => ('refusal' in each ? each.refusal : gangRefusal));
  const first = reasons.find((reason) => reason !== undefined);
  for (const each of charges) if ('undo' in each) each.undo();
  for (const [position, { bind }] of group.entries()) {
    const reason = reasons[position] ?? `another pod of its gang was refused: ${first}`;
    if (first === undefined) check.postponed.push(bind);
    else check.refusals.push({ index: bind.index, reason });
  }
}

/** Checks the scheduler's binds against what is committed. A bind that is already stored needs no write. */
export function checkBinds(binds: readonly RequestedBind[], context: PodSourceContext): BindCheck {
  const check: BindCheck = { groups: [], refusals: [], postponed: [] };
  const groups = new Map<string, AcceptedBind[]>();
  const seen = new Set<string>();
  for (const bind of binds) {
    const { index, key, uid, node } = bind;
    const pod = context.pods.pods.get(key);
    if (pod?.metadata.uid !== uid) check.refusals.push({ index, reason: 'the pod is gone' });
    else if (seen.has(key)) check.refusals.push({ index, reason: 'the request names the pod twice' });
    else if (pod.node !== node) {
      const name = gangKeyOf(pod) ?? key;
      const group = groups.get(name) ?? [];
      group.push({ bind, pod });
      groups.set(name, group);
    }
    seen.add(key);
  }

  const capacity = createNodeCapacity(context);
  const disks = createDiskCapacity(context.disks);
  try {
    for (const group of groups.values()) checkGroup(group, { context, capacity, disks }, check);
  } finally {
    disks.close();
  }
  return check;
}
