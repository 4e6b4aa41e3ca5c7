import { expect, test } from 'vitest';
import { parseCidr } from '../../../libs/basics/net/ipv4.ts';
import { planSubnets } from './subnet-plan.ts';

const [SAVED, OTHER] = ['10.64.0.0/24', '10.64.1.0/24'];

test.each([
  ['the same subnet', { n1: SAVED }, SAVED, SAVED],
  ['another subnet', { n1: OTHER }, OTHER, undefined],
  ['no subnet', { n1: '' }, SAVED, SAVED],
  ['its subnet at another node', { n1: '', n2: SAVED }, undefined, undefined],
  ['no such node', {}, SAVED, undefined],
])('a node with pods, when the routes have %s', (_name, subnets, whenRunning, beforeItStarts) => {
  const inputs = {
    podRange: parseCidr('10.64.0.0/11'),
    routes: new Map(Object.entries(subnets).map(([node, subnet]) => [node, { subnet }])),
    allocations: { nodes: new Map([['n1', { subnet: SAVED }]]), podsOf: () => [{}] },
  };
  const planned = [['n1'], []].map((running) => planSubnets({ ...inputs, running }).get('n1'));
  expect(planned).toEqual([whenRunning, beforeItStarts]);
});
