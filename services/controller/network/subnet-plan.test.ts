import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { NodeSchema } from '../../../gen/berth/v1/cluster_pb.ts';
import { subnetsOf } from '../../../libs/model/network/ranges.ts';
import { assignedSubnet, planSubnets, reportedSubnet } from './subnet-plan.ts';

const subnets = subnetsOf({ podRange: '10.0.0.0/22', serviceRange: '', subnetPrefixLength: 24 });
const subnet = (position?: number) => (position === undefined ? '' : `10.0.${position}.0/24`);

function node(name: string, { has, reports, lacking }: { has?: number; reports?: number; lacking?: string } = {}) {
  const status = { nodeInfo: {}, addresses: [{ address: '192.0.2.1' }], network: { subnet: subnet(reports), lacking } };
  return create(NodeSchema, { metadata: { name }, spec: { podCidr: subnet(has) }, status });
}

function plan(nodes, cursor = 0) {
  const { changes, unserved } = planSubnets(nodes, {
    subnets,
    cursor,
    assignedTo: (text) => nodes.filter((each) => assignedSubnet(each) === text),
    isReported: (text) => nodes.some((each) => reportedSubnet(each) === text),
  });
  return [
    ...[...changes].map(([{ metadata }, text]) => `${metadata.name}=${text.split('.')[2] ?? ''}`),
    ...unserved.map(({ metadata }) => `${metadata.name}?`),
  ].sort();
}

test('the search goes on from the last subnet given, and comes round to freed ones last', () => {
  const nodes = [node('a', { has: 1 }), node('b'), node('c'), node('d'), node('e'), node('f', { lacking: 'not root' })];
  expect(plan(nodes, 2)).toEqual(['b=2', 'c=3', 'd=0', 'e?']);
});

test('a node keeps the subnet that it has set up, unless that is taken or outside the range', () => {
  const nodes = [node('a'), node('b', { reports: 0 }), node('c', { reports: 0 }), node('d', { has: 9, reports: 9 })];
  expect(plan(nodes)).toEqual(['a=1', 'b=0', 'c=2', 'd=3']);
  expect(plan([node('a', { has: 0 }), node('b', { reports: 0 })])).toEqual(['b=1']);
});

test('of two nodes with one subnet, the one that uses it keeps it', () => {
  expect(plan([node('a', { has: 0 }), node('b', { has: 0, reports: 0 })])).toEqual(['a=1']);
});
