import { create } from '@bufbuild/protobuf';
import { type Node, NodeSpecSchema } from '../../../gen/berth/v1/cluster_pb.ts';
import type { DrainRequest, EvictRequest, RemainingPod } from '../../../gen/berth/v1/workload_service_pb.ts';
import { createLimiter } from '../../../libs/basics/async/limiter.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import {
  DRAINING_ANNOTATION,
  isDraining,
  RETAIN_NODE_ANNOTATION,
  withAnnotation,
} from '../../../libs/model/pods/pod-marks.ts';
import { deletePod, putPod } from '../../../libs/model/pods/pod-operations.ts';
import { isMirror, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { DEFAULT_NAMESPACE, kinds } from '../../../libs/model/resources/kinds.ts';
import { controllerOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { ControllerContext } from '../context.ts';
import { planDrain } from '../drain/evict-pods.ts';
import { isSilent } from '../nodes/node-status.ts';
import { withNextGeneration } from '../reconcile/generation.ts';
import { type ChargeBudgets, createBudgetCharger } from './allowance.ts';
import { startBudgetController } from './budget-controller.ts';

const ATTEMPTS_MAX = 10;
const ABANDONED_CHECK_MS = 250;

/** Every voluntary eviction goes through here, where it is checked against the budgets. Each call is safe to repeat. */
export interface Disruptions {
  evict(request: EvictRequest): Promise<void>;
  /** Stops all of the pods and commits `also`. If a budget refuses, does neither and resolves to the reason. */
  evictTogether(pods: () => readonly PodRecord[], also: Transaction): Promise<string | undefined>;
  /** Advances a drain, and is called until no pod remains. It skips the pods that their volumes' moves will stop. */
  drain(request: DrainRequest, movingWithVolumes: () => ReadonlySet<string>): Promise<readonly RemainingPod[]>;
}

function cordoned(node: Node): Node {
  return withNextGeneration({ ...node, spec: { ...(node.spec ?? create(NodeSpecSchema)), unschedulable: true } });
}

function retaining(pod: PodRecord, seconds: number): PodRecord {
  const stored = withAnnotation(pod, RETAIN_NODE_ANNOTATION, String(seconds));
  return { ...pod, stored, metadata: metaOf(stored) };
}

export function startDisruptions(term: Term, context: ControllerContext): Disruptions {
  const { pods, settings } = context;
  const nodes = context.informer(kinds.Node);

  const budgets = startBudgetController(term, context);
  const countedKinds = [kinds.Deployment, kinds.StatefulSet, kinds.PodDisruptionBudget];
  const caches = [pods, nodes, ...countedKinds.map((kind) => context.informer(kind))];
  /** For each node with draining pods, when its drain was last called. A drain that is no longer called is undone. */
  const lastDrainCallMs = new Map<string, number>();
  const oneAtATime = createLimiter(1);

  /**
   * Two concurrent evictions could each see a budget's last spare pod, and together overdraw it. So decisions run one
   * at a time, each on caches that hold the writes of the one before. The term's fence keeps out any other leader.
   */
  function decideAndCommit<Result>(
    decide: (chargeBudgets: ChargeBudgets) => { transactions: readonly Transaction[]; result: Result },
  ): Promise<Result> {
    return oneAtATime(async () => {
      for (let attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
        await Promise.all(caches.map((cache) => cache.catchUp()));
        if (term.signal.aborted) throw new BerthError('Unavailable', 'this controller no longer leads');
        const { transactions, result } = decide(createBudgetCharger(budgets));
        if (await context.commit(transactions)) return result;
      }
      throw new BerthError('Aborted', 'the pods keep changing; try again');
    });
  }

  /** True of a Deployment's pod, unless its strategy is Recreate, which says that two copies must not run at once. */
  function mayOverlap(pod: PodRecord): boolean {
    const owner = controllerOf(pod.metadata);
    const deployment = owner?.kind === 'Deployment' ? context.sibling(pod, kinds.Deployment, owner.name) : undefined;
    return deployment !== undefined && deployment.spec?.strategy?.type !== 'Recreate';
  }

  for (const pod of pods.pods.values()) if (isDraining(pod)) lastDrainCallMs.set(pod.node, performance.now());
  term.addWorkerLoop('abandoned drains', ABANDONED_CHECK_MS, async () => {
    for (const [name, atMs] of lastDrainCallMs) {
      if (nodes.items.get(name)?.spec?.unschedulable && performance.now() - atMs < settings.drainAbandonedAfter)
        continue;
      const draining = [...pods.onNode(name).values()].filter(isDraining);
      if (draining.length === 0) lastDrainCallMs.delete(name);
      await context.commit(
        draining.map((pod) => [putPod(withAnnotation(pod, DRAINING_ANNOTATION, undefined), pod.entry.revision)]),
      );
    }
  });

  return {
    evict: ({ namespace, name, uid, retainNodeSeconds }) =>
      decideAndCommit((chargeBudgets) => {
        if (retainNodeSeconds < 0) throw new BerthError('InvalidArgument', 'retainNodeSeconds must not be negative');
        const key = `${namespace || DEFAULT_NAMESPACE}/${name}`;
        const pod = pods.pods.get(key);
        if (!pod || (uid && uid !== pod.metadata.uid)) throw new BerthError('NotFound', `Pod ${key} does not exist`);
        if (isMirror(pod))
          throw new BerthError('FailedPrecondition', `${key} is a static pod; remove its file on ${pod.node}`);
        const refusal = chargeBudgets(pod);
        if (refusal) throw new BerthError('ResourceExhausted', `cannot stop ${key} now: ${refusal}`);
        return {
          transactions: [deletePod(retainNodeSeconds > 0 ? retaining(pod, retainNodeSeconds) : pod)],
          result: undefined,
        };
      }),

    evictTogether: (find, also) =>
      decideAndCommit((chargeBudgets) => {
        const refusal = find().map(chargeBudgets).find(Boolean);
        return {
          transactions: refusal ? [] : [[...also, ...find().flatMap((pod) => deletePod(pod))]],
          result: refusal,
        };
      }),

    async drain({ node: name, cordon, force, dryRun }, movingWithVolumes) {
      const requireNode = (): Node => {
        const node = nodes.items.get(name);
        if (node === undefined) throw new BerthError('NotFound', `Node ${name} does not exist`);
        return node;
      };
      if (cordon && !dryRun) {
        await decideAndCommit(() => {
          const node = requireNode();
          return { transactions: node.spec?.unschedulable ? [] : [[putObject(cordoned(node))]], result: undefined };
        });
      }
      return decideAndCommit((chargeBudgets) => {
        const node = requireNode();
        if (!dryRun && !node.spec?.unschedulable) {
          throw new BerthError('FailedPrecondition', `${name} is not cordoned, so it is not being drained`);
        }
        if (!dryRun) lastDrainCallMs.set(name, performance.now());
        const plan = planDrain({
          node: name,
          silent: isSilent(node),
          force,
          pods,
          chargeBudgets,
          mayOverlap,
          movingWithVolumes: movingWithVolumes(),
        });
        return { transactions: dryRun ? [] : plan.transactions, result: plan.remaining };
      });
    },
  };
}
