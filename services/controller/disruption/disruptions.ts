import type { EvictRequest } from '../../../gen/berth/v1/workload_service_pb.ts';
import { createLimiter } from '../../../libs/basics/async/limiter.ts';
import { BerthError, refuse } from '../../../libs/basics/errors/berth-error.ts';
import { RETAIN_NODE_ANNOTATION, withAnnotation } from '../../../libs/model/pods/pod-marks.ts';
import { deletePod } from '../../../libs/model/pods/pod-operations.ts';
import { isMirror, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { DEFAULT_NAMESPACE, kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { ControllerContext } from '../context.ts';
import { type ChargeBudgets, startBudgetController } from './budget-controller.ts';

const ATTEMPTS_MAX = 10;

/** The writes that a decision calls for, and what its caller gets once they are committed. */
interface EvictionDecision<Result> {
  readonly transactions: readonly Transaction[];
  readonly result?: Result;
}

/** Every voluntary eviction goes through here, where it is checked against the budgets. Each call is safe to repeat. */
export interface Disruptions {
  evict(request: EvictRequest): Promise<void>;
  /** Stops all of the pods and commits `also`. If a budget refuses, does neither and resolves to the reason. */
  evictTogether(pods: () => readonly PodRecord[], also: Transaction): Promise<string | undefined>;
  /**
   * Two concurrent evictions could each see a budget's last spare pod, and together overdraw it. So decisions run one
   * at a time, each on caches that hold the writes of the one before. The term's fence keeps out any other leader.
   */
  decideAndCommit<Result>(decide: (charge: ChargeBudgets) => EvictionDecision<Result>): Promise<Result | undefined>;
}

function retaining(pod: PodRecord, seconds: number): PodRecord {
  const stored = withAnnotation(pod, RETAIN_NODE_ANNOTATION, String(seconds));
  return { ...pod, stored, metadata: metaOf(stored) };
}

export function startDisruptions(term: Term, context: ControllerContext): Disruptions {
  const { pods } = context;
  const beginCharges = startBudgetController(term, context);
  const countedKinds = [kinds.Node, kinds.Deployment, kinds.StatefulSet, kinds.PodDisruptionBudget];
  const caches = [pods, ...countedKinds.map((kind) => context.informer(kind))];
  const oneAtATime = createLimiter(1);

  const decideAndCommit: Disruptions['decideAndCommit'] = (decide) =>
    oneAtATime(async () => {
      for (let attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
        await Promise.all(caches.map((cache) => cache.catchUp()));
        if (term.signal.aborted) throw new BerthError('Unavailable', 'this controller no longer leads');
        const { transactions, result } = decide(beginCharges());
        if (await context.commit(transactions)) return result;
      }
      throw new BerthError('Aborted', 'the pods keep changing; try again');
    });

  return {
    decideAndCommit,
    evict: ({ namespace, name, uid, retainNodeSeconds }) =>
      decideAndCommit<void>((charge) => {
        if (retainNodeSeconds < 0) throw new BerthError('InvalidArgument', 'retainNodeSeconds must not be negative');
        const key = `${namespace || DEFAULT_NAMESPACE}/${name}`;
        const pod = pods.pods.get(key);
        if (!pod || (uid && uid !== pod.metadata.uid)) throw new BerthError('NotFound', `Pod ${key} does not exist`);
        if (isMirror(pod)) refuse(`${key} is a static pod; remove its file on ${pod.node}`);
        const refusal = charge(pod);
        if (refusal) throw new BerthError('ResourceExhausted', `cannot stop ${key} now: ${refusal}`);
        return { transactions: [deletePod(retainNodeSeconds > 0 ? retaining(pod, retainNodeSeconds) : pod)] };
      }),
    evictTogether: (find, also) =>
      decideAndCommit((charge) => {
        const refusal = find().map(charge).find(Boolean);
        if (refusal) return { transactions: [], result: refusal };
        return { transactions: [[...also, ...find().flatMap((pod) => deletePod(pod))]] };
      }),
  };
}
