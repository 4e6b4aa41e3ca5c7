import { create } from '@bufbuild/protobuf';
import { type RemainingPod, RemainingPodSchema } from '../../../gen/berth/v1/workload_service_pb.ts';
import {
  DRAINING_ANNOTATION,
  isDraining,
  isStateful,
  whyUnplaced,
  withAnnotation,
} from '../../../libs/model/pods/pod-marks.ts';
import { deletePod, putPod } from '../../../libs/model/pods/pod-operations.ts';
import { isFinal, isMirror, isTerminating, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import type { PodTable } from '../../../libs/model/pods/pod-table.ts';
import { controllerOf } from '../../../libs/model/resources/metadata.ts';
import { countOf } from '../../../libs/model/workloads/replica.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { ChargeBudgets } from '../disruption/allowance.ts';
import { isHealthy } from '../disruption/budget-controller.ts';

interface DrainInput {
  readonly node: string;
  readonly silent: boolean;
  readonly force: boolean;
  readonly pods: Pick<PodTable, 'onNode' | 'ownedBy'>;
  readonly chargeBudgets: ChargeBudgets;
  /** The keys of the pods that their volumes' moves will stop. */
  readonly movingWithVolumes: ReadonlySet<string>;
  /** Whether the pod's workload may run its replacement beside it. */
  mayOverlap(pod: PodRecord): boolean;
}

interface DrainPlan {
  readonly transactions: readonly Transaction[];
  readonly remaining: readonly RemainingPod[];
}

interface PodAction {
  readonly message: string;
  readonly write?: Transaction;
  readonly needsForce?: boolean;
}

/** The pods of one Deployment, read once for all of them on the node. */
interface Siblings {
  /** By the uid of the pod that each replaces. */
  readonly successors: ReadonlyMap<string, PodRecord>;
  healthy: number;
}

function staysOnNode(pod: PodRecord): boolean {
  return isFinal(pod.status) || isMirror(pod) || controllerOf(pod.metadata)?.kind === 'DaemonSet';
}

/** Decides what to do now about each pod on a node that is being drained, and says why each one remains. */
export function planDrain({
  node,
  silent,
  force,
  pods,
  chargeBudgets,
  mayOverlap,
  movingWithVolumes,
}: DrainInput): DrainPlan {
  const siblingsByOwner = new Map<string, Siblings>();

  function siblingsOf(ownerUid: string): Siblings {
    const known = siblingsByOwner.get(ownerUid);
    if (known) return known;
    const live = [...pods.ownedBy(ownerUid).values()].filter((pod) => !isTerminating(pod));
    const siblings = {
      successors: new Map(live.map((pod) => [pod.stored.replaces, pod])),
      healthy: countOf(live, isHealthy),
    };
    siblingsByOwner.set(ownerUid, siblings);
    return siblings;
  }

  function evict(pod: PodRecord): PodAction {
    const refusal = chargeBudgets(pod);
    return refusal ? { message: `waiting: ${refusal}` } : { message: 'stopping', write: deletePod(pod) };
  }

  /**
   * Annotates the pod as draining, so that its Deployment starts a replacement. The pod is evicted once that
   * replacement is ready or turns out to fit nowhere.
   */
  function replaceFirst(pod: PodRecord, siblings: Siblings): PodAction {
    const waiting = { message: 'waiting for its replacement to be ready' };
    if (!isDraining(pod)) {
      return { ...waiting, write: [putPod(withAnnotation(pod, DRAINING_ANNOTATION, 'true'), pod.entry.revision)] };
    }
    const successor = siblings.successors.get(pod.metadata.uid);
    const unplacedReason = successor && whyUnplaced(successor);
    if (unplacedReason === undefined && !(successor && isHealthy(successor))) return waiting;
    if (siblings.healthy <= 1 && !force) {
      return {
        message: `waiting: it is its Deployment's last ready pod, and no other node can take it (${unplacedReason})`,
      };
    }
    const action = evict(pod);
    if (action.write) siblings.healthy--;
    return action;
  }

  function actionFor(pod: PodRecord): PodAction {
    if (isTerminating(pod)) {
      const unconfirmed = `waiting: ${node} is silent, so its exit cannot be confirmed; if it is off, delete the pod by force`;
      return { message: silent && isStateful(pod) ? unconfirmed : 'stopping' };
    }
    const owner = controllerOf(pod.metadata);
    if (pod.stored.template === '' || owner === undefined) {
      return force
        ? evict(pod)
        : { message: 'it belongs to no workload, so nothing would replace it', needsForce: true };
    }
    return isHealthy(pod) && mayOverlap(pod) ? replaceFirst(pod, siblingsOf(owner.uid)) : evict(pod);
  }

  const actions = [...pods.onNode(node).values()]
    .filter((pod) => !staysOnNode(pod) && !movingWithVolumes.has(pod.key))
    .sort((left, right) => (left.key < right.key ? -1 : 1))
    .map((pod) => ({ ...actionFor(pod), namespace: pod.metadata.namespace, name: pod.metadata.name }));
  return {
    transactions: actions.map(({ write = [] }) => write),
    remaining: actions.map(({ write: _write, ...remaining }) => create(RemainingPodSchema, remaining)),
  };
}
