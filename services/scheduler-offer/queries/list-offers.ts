import type { MessageInitShape } from '@bufbuild/protobuf';
import type { NodeOfferSchema } from '../../../gen/berth/v1/cluster_service_pb.ts';
import { formatAmount } from '../../../libs/decisions/placement/explain/node-fit.ts';
import type { ClusterState } from '../../../libs/decisions/placement/state/cluster-state.ts';
import { freeOn } from '../../../libs/decisions/placement/state/node-state.ts';
import type { OfferPool } from '../scheduling/offer-pool.ts';

export function listOffers(state: ClusterState, offers: OfferPool): MessageInitShape<typeof NodeOfferSchema>[] {
  const nodes = [...state.nodes.values()].sort((a, b) => (a.node.name < b.node.name ? -1 : 1));
  return nodes.flatMap((nodeState) => {
    const { name, allocatable, offering, cordoned, runtimes } = nodeState.node;
    const ageMs = offers.ageMs(name);
    if (ageMs === undefined) return [];
    const quantities = (amountOf: (resource: string) => number): Record<string, string> =>
      Object.fromEntries([...allocatable.keys()].map((each) => [each, formatAmount(each, amountOf(each))]));
    return {
      node: name,
      allocatable: quantities((resource) => allocatable.get(resource) ?? 0),
      free: quantities((resource) => freeOn(nodeState, resource)),
      pods: nodeState.pods.size,
      runtimes: [...runtimes],
      ageSeconds: Math.floor(ageMs / 1_000),
      expired: !offering,
      cordoned,
    };
  });
}
