import { create } from '@bufbuild/protobuf';
import { type WhyResponse, WhyResponseSchema } from '../../../../gen/berth/v1/cluster_service_pb.ts';
import { gateMessage, type PlacementPod } from '../pod.ts';
import type { Fleet } from '../state/cluster-state.ts';
import { tieToImage } from './generated-pods.ts';
import { adviceFor, countReasons, describeVerdict, describeWait, formatAmount, judgeNodes } from './node-fit.ts';

const NEAREST_MISSES = 5;
const NEVER_NEAR = ['pinned', 'claim', 'volume-node'];

/** The whole answer to "why does this pod wait?". `obstacle` is what holds it up besides the nodes, if anything. */
export function explainWait(fleet: Fleet, pod: PlacementPod, obstacle = ''): WhyResponse {
  const reasons = countReasons(fleet, pod);
  const all = judgeNodes(fleet, pod);
  const tie = tieToImage(pod, all);
  const verdicts = tie?.verdicts ?? all;
  const nearest = verdicts.filter(({ misses }) => misses[0] && !NEVER_NEAR.includes(misses[0].reason));
  const gates = gateMessage(pod.spec);
  const remedy = tie && verdicts.length === 0 ? '' : adviceFor(pod, verdicts[0]);
  const advice = [gates && 'remove its schedulingGates', [remedy, tie?.wayOut].filter(Boolean).join('; or ')];
  return create(WhyResponseSchema, {
    pod: pod.key,
    message: describeWait(reasons, gates ?? obstacle),
    nodes: fleet.hosts.size,
    reasons,
    nearest: nearest.slice(0, NEAREST_MISSES).map((verdict) => ({
      node: verdict.node,
      message: `${verdict.node} ${describeVerdict(verdict)}`,
      shortfall: Object.fromEntries(
        verdict.misses.flatMap(({ shortfall }) =>
          shortfall ? [[shortfall.resource, formatAmount(shortfall.resource, shortfall.amount)]] : [],
        ),
      ),
    })),
    advice: advice.filter(Boolean).join(', and '),
  });
}
