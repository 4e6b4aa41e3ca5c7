import { ISOLATED_PROCESS } from '../../../model/tenants/namespaces.ts';
import type { NodeCheck } from '../check.ts';
import type { PlacementNode } from '../node.ts';
import type { PlacementPod } from '../pod.ts';
import type { ClusterState } from '../state/cluster-state.ts';
import { eligibilityChecks } from './eligibility.ts';
import { podNetworkChecks } from './pod-network.ts';

export const OFFERING: NodeCheck<PlacementNode> = {
  reason: 'not-offering',
  summary: 'not making offers',
  admits: (node) => node.offering,
  explain: ({ name }) => ({ detail: 'has made no recent offer', remedy: `bring back the agent on ${name}` }),
};

export const UNCORDONED: NodeCheck<PlacementNode> = {
  reason: 'cordoned',
  summary: 'cordoned',
  admits: (node) => !node.cordoned,
  explain: ({ name }) => ({ detail: 'is cordoned', remedy: `run "berth node uncordon ${name}"` }),
};

const ISOLATING: NodeCheck<PlacementNode> = {
  reason: 'runtime',
  summary: "unable to isolate a tenant's host process",
  admits: (node) => node.runtimes.includes(ISOLATED_PROCESS),
  explain: ({ name }) => ({
    detail: "cannot give a tenant's host process a user and a view of its own",
    remedy: `give every container an image, or run the agent on ${name} as root on Linux`,
    nodeRemedy: `run the agent on ${name} as root on Linux`,
  }),
};

function needsIsolating(state: ClusterState, { namespace, spec }: PlacementPod): boolean {
  return state.isTenant(namespace) && [...spec.initContainers, ...spec.containers].some(({ image }) => image === '');
}

/** What a node's labels, taints and runtimes must be for the pod to run there. */
export function runnableChecks(state: ClusterState, pod: PlacementPod): NodeCheck<PlacementNode>[] {
  return [
    ...eligibilityChecks(pod.spec),
    ...(needsIsolating(state, pod) ? [ISOLATING] : []),
    ...podNetworkChecks(state, pod),
  ];
}
