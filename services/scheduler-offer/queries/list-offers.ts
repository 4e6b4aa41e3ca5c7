import type { MessageInitShape } from '@bufbuild/protobuf';
import type { NodeOfferSchema } from '../../../gen/berth/v1/cluster_service_pb.ts';
import { formatAmount } from '../../../libs/decisions/placement/explain/node-fit.ts';
import type { Fleet } from '../../../libs/decisions/placement/state/cluster-state.ts';
import { freeOn } from '../../../libs/decisions/placement/state/node-state.ts';
import type { OfferPool } from '../scheduling/offer-pool.ts';

export function listOffers(fleet: Fleet, offers: OfferPool): MessageInitShape<typeof NodeOfferSchema>[] {
  const hosts = [...fleet.hosts.values()].sort((a, b) => (a.node.name < b.node.name ? -1 : 1));
  return hosts.flatMap((host) => {
    const { name, allocatable, offering, cordoned, runtimes } = host.node;
    const ageMs = offers.ageMs(name);
    if (ageMs === undefined) return [];
    const quantities = (amountOf: (resource: string) => number): Record<string, string> =>
      Object.fromEntries([...allocatable.keys()].map((each) => [each, formatAmount(each, amountOf(each))]));
    return {
      node: name,
      allocatable: quantities((resource) => allocatable.get(resource) ?? 0),
      free: quantities((resource) => freeOn(host, resource)),
      pods: host.pods.size,
      runtimes: [...runtimes],
      ageSeconds: Math.floor(ageMs / 1_000),
      expired: !offering,
      cordoned,
    };
  });
}
