import { POD_NETWORK } from '../../../model/network/addresses.ts';
import { whyPodNeedsNetwork } from '../../../model/network/needs.ts';
import type { CheckFailure, NodeCheck } from '../check.ts';
import type { PlacementNode } from '../node.ts';
import type { PlacementPod } from '../pod.ts';
import type { ClusterState } from '../state/cluster-state.ts';

function explainLack({ network }: ClusterState, { name, whyNoPodNetwork }: PlacementNode, need: string): CheckFailure {
  const detail = (cause: string): string => `lacks the pod network (${cause}), which the pod needs since ${need}`;
  if (network?.spec?.mode !== 'Enabled') {
    return { detail: detail('the cluster has not enabled it'), remedy: 'run "berth network enable"' };
  }
  const cause = whyNoPodNetwork ?? 'it has no subnet yet';
  return { detail: detail(cause), remedy: `give ${name} the pod network (see "berth network status")` };
}

/** Keeps a pod that only the pod network can confine off the nodes where it would get host ports. */
export function podNetworkChecks(state: ClusterState, pod: PlacementPod): NodeCheck<PlacementNode>[] {
  const need = whyPodNeedsNetwork(pod, {
    network: state.network,
    isTenant: state.isTenant(pod.namespace),
    policies: state.policiesIn(pod.namespace),
  });
  if (need === undefined) return [];
  return [
    {
      reason: 'runtime',
      // Pods whose checks have equal summaries share an index of nodes, so this names no policy.
      summary: 'without the pod network, which must confine this pod',
      admits: (node) => node.runtimes.includes(POD_NETWORK),
      explain: (node) => explainLack(state, node, need),
    },
  ];
}
