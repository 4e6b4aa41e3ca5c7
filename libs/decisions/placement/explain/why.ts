import { create } from '@bufbuild/protobuf';
import { type WhyResponse, WhyResponseSchema } from '../../../../gen/berth/v1/cluster_service_pb.ts';
import { replicasOf } from '../../../model/volumes/copies.ts';
import { gateMessage, type PlacementPod } from '../pod.ts';
import type { ClusterState } from '../state/cluster-state.ts';
import { restrictToImageNode } from './generated-pods.ts';
import { describeFit } from './nearest.ts';
import { adviceFor, countReasons, describeWait, evaluateNodes } from './node-fit.ts';
import { formatAmount } from './shortage.ts';

const NEAREST_MISSES = 5;
const NEVER_NEAR = ['pinned', 'claim', 'volume-node'];

/** The way on for a pod whose volumes' node is silent or gone, if they have replicas. */
function failoverAdvice(state: ClusterState, pod: PlacementPod): string | undefined {
  const replicated = state.disks.requestOf(pod).volumes.find(({ spec }) => replicasOf(spec).length > 0)?.spec;
  if (!replicated || state.nodes.get(replicated.allocation?.node ?? '')?.node.offering) return undefined;
  return `run "berth volume failover ${replicated.claimRef?.name}", which loses the latest writes`;
}

/** The answer to `berth why`. `obstacle` is what keeps the pod waiting besides the nodes, if anything. */
export function explainWait(state: ClusterState, pod: PlacementPod, obstacle = ''): WhyResponse {
  const reasons = countReasons(state, pod);
  const all = evaluateNodes(state, pod);
  const imageNode = restrictToImageNode(pod, all);
  const fits = imageNode?.fits ?? all;
  const nearest = fits.filter(({ failures }) => failures[0] && !NEVER_NEAR.includes(failures[0].reason));
  const gates = gateMessage(pod.spec);
  const remedy = imageNode && fits.length === 0 ? '' : adviceFor(pod, fits[0]);
  const remedies = [remedy, imageNode?.alternative, failoverAdvice(state, pod)].filter(Boolean).join('; or ');
  return create(WhyResponseSchema, {
    pod: pod.key,
    message: describeWait(reasons, gates ?? obstacle),
    nodes: state.nodes.size,
    reasons,
    nearest: nearest.slice(0, NEAREST_MISSES).map((fit) => ({
      node: fit.node,
      message: `${fit.node} ${describeFit(fit)}`,
      shortfall: Object.fromEntries(
        fit.failures.flatMap(({ shortfall }) =>
          shortfall ? [[shortfall.resource, formatAmount(shortfall.resource, shortfall.amount)]] : [],
        ),
      ),
    })),
    advice: [gates && 'remove its schedulingGates', remedies].filter(Boolean).join(', and '),
  });
}
