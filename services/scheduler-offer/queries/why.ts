import type { MessageInitShape } from '@bufbuild/protobuf';
import type { WhyRequest, WhyResponseSchema } from '../../../gen/berth/v1/cluster_service_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { explainWait } from '../../../libs/decisions/placement/explain/why.ts';
import { isFinal, isTerminating } from '../../../libs/model/pods/pod-record.ts';
import { DEFAULT_NAMESPACE } from '../../../libs/model/resources/kinds.ts';
import { keyOf } from '../../../libs/model/resources/metadata.ts';
import type { ClusterScheduler } from '../scheduling/cluster-scheduler.ts';

/** Rewrites advice for an attached cluster, which is changed with kubectl. */
function forKubectl(advice: string): string {
  return advice
    .replaceAll('"berth node label', '"kubectl label node')
    .replace(/"berth (?:node )?(uncordon|describe)/g, '"kubectl $1');
}

export function why(
  { namespace, name, cluster }: WhyRequest,
  { scheduler, sync, caches }: ClusterScheduler,
): MessageInitShape<typeof WhyResponseSchema> {
  const key = keyOf({ namespace: namespace || DEFAULT_NAMESPACE, name });
  const record = caches.pods.pods.get(key);
  if (record === undefined) throw new BerthError('NotFound', `there is no pod ${JSON.stringify(key)}`);
  const { node, stored } = record;
  if (node !== '') return { pod: key, node, message: stored.hold || `it was placed on ${node}` };
  if (isFinal(record.status) || isTerminating(record)) return { pod: key, message: 'it ended before it was placed' };
  if (stored.hold !== '') return { pod: key, message: stored.hold };

  const pod = sync.describe(record);
  const obstacle = scheduler.queue.waiters.get(pod.uid)?.group?.obstacle ?? sync.refusalOf(pod.uid);
  const answer = explainWait(scheduler.state, pod, obstacle);
  return cluster === '' ? answer : { ...answer, advice: forKubectl(answer.advice) };
}
