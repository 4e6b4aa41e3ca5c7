// The replicas of a pod's new volumes, which are placed together with the pod.

import { create } from '@bufbuild/protobuf';
import { PodSpecSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { replicaNodesOf } from '../../../model/volumes/copies.ts';
import type { NodeCheck } from '../check.ts';
import { taintCheck } from '../constraints/eligibility.ts';
import { OFFERING, runnableChecks, UNCORDONED } from '../constraints/node-checks.ts';
import { capacityToKeepFor, type KeptCapacity } from '../disks/kept-capacity.ts';
import { needsAt, replicaCountOf } from '../disks/replicas.ts';
import type { DiskRequest } from '../disks/request.ts';
import type { PlacementNode } from '../node.ts';
import type { PlacementPod } from '../pod.ts';
import type { ClusterState } from '../state/cluster-state.ts';
import type { ReplicaNodeRules } from './replica-index.ts';
import { chooseReplicaNode, type ReplicaSearch } from './replica-search.ts';

/** A search for each replica node. Each needs no more than the one before, since volumes differ in their copies. */
export type PodReplicas = readonly ReplicaSearch[];

/** A replica goes only where its pods could run. With no pods it keeps off tainted nodes, as the next pod may have to. */
export function replicaNodeRules(state: ClusterState, pods: readonly PlacementPod[]): ReplicaNodeRules {
  // A pod's nodeName is where its primary copy is, and exempts it from taints only there.
  const unpinned = pods.map((pod) => ({ ...pod, spec: { ...pod.spec, nodeName: '' } }));
  const ofPods: NodeCheck<PlacementNode>[] =
    pods.length === 0 ? [taintCheck(create(PodSpecSchema))] : unpinned.flatMap((pod) => runnableChecks(state, pod));
  const asked = pods.map(({ spec }) => [
    spec.nodeSelector,
    spec.affinity?.nodeAffinity,
    spec.tolerations,
    spec.constraints,
  ]);
  return {
    id: JSON.stringify([asked, ofPods.map(({ summary }) => summary)]),
    checks: [OFFERING, UNCORDONED, ...ofPods],
  };
}

/** Without a pod, for a claim that is bound by itself. */
export function podReplicasOf(
  state: ClusterState,
  pod: PlacementPod | undefined,
  request: DiskRequest,
): PodReplicas | undefined {
  const length = request.fault ? 0 : replicaCountOf(request.needs);
  if (length === 0) return undefined;
  const rules = replicaNodeRules(state, pod ? [pod] : []);
  const preferred = [...new Set(request.volumes.flatMap(({ spec }) => replicaNodesOf(spec)))];
  const forPod: KeptCapacity | undefined = pod && capacityToKeepFor(pod);
  return Array.from({ length }, (_, position) => {
    const needs = needsAt(position, request.needs);
    const kept = forPod && needs.some(({ replication }) => replication?.keepsCapacity) ? [forPod] : [];
    return { rules, needs, kept, preferred };
  });
}

/** As many of the replicas' nodes as can be found, for primary copies on `primary`. Charges nothing. */
export function chooseReplicaNodes(state: ClusterState, searches: PodReplicas, primary: string): string[] {
  const replicas: string[] = [];
  for (const search of searches) {
    const node = chooseReplicaNode(state, search, { primary, replicas });
    if (node === undefined) break;
    replicas.push(node);
  }
  return replicas;
}
