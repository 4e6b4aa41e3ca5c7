import { create } from '@bufbuild/protobuf';
import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import { NodeSpecSchema } from '../../../gen/berth/v1/cluster_pb.ts';
import type { DrainRequest } from '../../../gen/berth/v1/workload_service_pb.ts';
import { type RemainingPod, RemainingPodSchema } from '../../../gen/berth/v1/workload_service_pb.ts';
import { getOrAdd } from '../../../libs/basics/collections/maps.ts';
import { BerthError, refuse } from '../../../libs/basics/errors/berth-error.ts';
import {
  DRAINING_ANNOTATION,
  isDraining,
  isStateful,
  whyUnplaced,
  withAnnotation,
} from '../../../libs/model/pods/pod-marks.ts';
import { deletePod, putPod } from '../../../libs/model/pods/pod-operations.ts';
import { isFinal, isMirror, isTerminating, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { controllerOf, withNextGeneration } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { countOf } from '../../../libs/model/workloads/replica.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { ControllerContext } from '../context.ts';
import { type ChargeBudgets, isHealthy } from '../disruption/budget-controller.ts';
import type { Disruptions } from '../disruption/disruptions.ts';
import { isSilent } from '../nodes/node-status.ts';

const ABANDONED_CHECK_MS = 250;

/** Resolves to the pods that remain. `skipped` gives the keys of the pods that their volumes' moves will stop. */
type EvictPods = (request: DrainRequest, skipped: () => ReadonlySet<string>) => Promise<RemainingPod[]>;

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

function setDraining(pod: PodRecord, value: 'true' | undefined): Transaction {
  return [putPod(withAnnotation(pod, DRAINING_ANNOTATION, value), pod.entry.revision)];
}

function cordoned(node: Node): Node {
  return withNextGeneration({ ...node, spec: { ...(node.spec ?? create(NodeSpecSchema)), unschedulable: true } });
}

/** True of a Deployment's pod, unless its strategy is Recreate, which says that two copies must not run at once. */
function mayOverlap(pod: PodRecord, context: ControllerContext): boolean {
  const owner = controllerOf(pod.metadata);
  const deployment = owner?.kind === 'Deployment' ? context.sibling(pod, kinds.Deployment, owner.name) : undefined;
  return deployment !== undefined && deployment.spec?.strategy?.type !== 'Recreate';
}

/** Returns a function that decides what to do now about each pod of the node in turn, and says why it remains. */
function createPodPlanner(
  { node, force }: DrainRequest,
  chargeBudgets: ChargeBudgets,
  context: ControllerContext,
): (pod: PodRecord) => PodAction {
  const silent = isSilent(context.informer(kinds.Node).items.get(node));
  const siblingsByOwner = new Map<string, Siblings>();

  function siblingsOf(ownerUid: string): Siblings {
    return getOrAdd(siblingsByOwner, ownerUid, () => {
      const live = [...context.pods.ownedBy(ownerUid).values()].filter((pod) => !isTerminating(pod));
      return { successors: new Map(live.map((pod) => [pod.stored.replaces, pod])), healthy: countOf(live, isHealthy) };
    });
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
    if (!isDraining(pod)) return { ...waiting, write: setDraining(pod, 'true') };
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

  return (pod) => {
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
    return isHealthy(pod) && mayOverlap(pod, context) ? replaceFirst(pod, siblingsOf(owner.uid)) : evict(pod);
  };
}

/** The half of a drain that cordons the node and evicts its pods. It is undone if its client stops calling. */
export function startPodEviction(term: Term, context: ControllerContext, disruptions: Disruptions): EvictPods {
  const { pods, settings } = context;
  const nodes = context.informer(kinds.Node).items;
  /** For each node with draining pods, when its drain was last called. */
  const lastCallMs = new Map<string, number>();

  function requireNode(name: string): Node {
    const node = nodes.get(name);
    if (node === undefined) throw new BerthError('NotFound', `Node ${name} does not exist`);
    return node;
  }

  for (const pod of pods.pods.values()) if (isDraining(pod)) lastCallMs.set(pod.node, performance.now());
  term.addWorkerLoop('abandoned drains', ABANDONED_CHECK_MS, async () => {
    for (const [name, atMs] of lastCallMs) {
      if (nodes.get(name)?.spec?.unschedulable && performance.now() - atMs < settings.drainAbandonedAfter) continue;
      const draining = [...pods.onNode(name).values()].filter(isDraining);
      if (draining.length === 0) lastCallMs.delete(name);
      await context.commit(draining.map((pod) => setDraining(pod, undefined)));
    }
  });

  return async (request, skipped) => {
    const { node: name, cordon, dryRun } = request;
    if (cordon && !dryRun) {
      await disruptions.decideAndCommit(() => {
        const node = requireNode(name);
        return { transactions: node.spec?.unschedulable ? [] : [[putObject(cordoned(node))]] };
      });
    }
    const remaining = await disruptions.decideAndCommit((chargeBudgets) => {
      if (!requireNode(name).spec?.unschedulable && !dryRun)
        refuse(`${name} is not cordoned, so it is not being drained`);
      if (!dryRun) lastCallMs.set(name, performance.now());
      const actionFor = createPodPlanner(request, chargeBudgets, context);
      const moving = skipped();
      const actions = [...pods.onNode(name).values()]
        .filter((pod) => !staysOnNode(pod) && !moving.has(pod.key))
        .sort((left, right) => (left.key < right.key ? -1 : 1))
        .map((pod) => ({ ...actionFor(pod), namespace: pod.metadata.namespace, name: pod.metadata.name }));
      return { transactions: dryRun ? [] : actions.map(({ write = [] }) => write), result: actions };
    });
    return (remaining ?? []).map(({ write: _write, ...row }) => create(RemainingPodSchema, row));
  };
}
