import { expect, test } from 'vitest';
import { parseCidr } from '../../basics/net/ipv4.ts';
import { faultsIn, isPodAddressIn, withDefaultRanges } from './ranges.ts';

const UNSET = { podRange: '', serviceRange: '', subnetPrefixLength: 0 };

test.each([
  [{}, [], '10.192.0.0/11 10.96.0.0/16'],
  [{}, ['10.200.1.0/24', '10.96.0.0/15'], '10.160.0.0/11 10.98.0.0/16'],
  [{}, ['10.0.0.0/8'], '100.96.0.0/11 100.80.0.0/16'],
  [{}, ['10.0.0.0/8', '100.64.0.0/10'], '10.192.0.0/11 10.96.0.0/16'],
  [{ podRange: '10.0.0.0/8' }, [], '10.0.0.0/8 100.80.0.0/16'],
  [{ serviceRange: '10.200.0.0/16' }, [], '10.160.0.0/11 10.200.0.0/16'],
])('given %j and the routes %j, the ranges are %s', (given, routes, expected) => {
  const ranges = withDefaultRanges({ ...UNSET, ...given }, routes.map(parseCidr));
  expect(`${ranges.podRange} ${ranges.serviceRange}`).toBe(expected);
  expect(faultsIn(ranges)).toEqual([]);
});

test.each([
  [{ podRange: 'fd00::/48' }, /^podRange,must be an IPv4/],
  [{ podRange: '10.0.0.1/16' }, /as 10.0.0.0.16 does/],
  [{ podRange: '127.8.0.0/16' }, /loopback/],
  [{ podRange: '169.0.0.0/8' }, /link-local/],
  [{ serviceRange: '240.1.0.0/16' }, /reserved addresses, 240/],
  [{ serviceRange: '10.0.0.0/28' }, /^serviceRange,must have a prefix/],
  [{ podRange: '10.0.0.0/8', serviceRange: '10.96.0.0/16' }, /overlaps the pod range/],
  [{ podRange: '10.0.0.0/25', subnetPrefixLength: 24 }, /^subnetPrefixLength,makes a subnet larger/],
  [{ subnetPrefixLength: 30 }, /from 16 to 28/],
])('%j is refused', (given, fault) => {
  expect(faultsIn({ ...UNSET, ...given }).map(String)).toEqual([expect.stringMatching(fault)]);
});

test("a subnet's reserved addresses are no pod's", () => {
  const addresses = ['10.0.1.0', '10.0.1.1', '10.0.1.2', '10.0.1.254', '10.0.1.255', '10.0.2.2', 'a'];
  expect(addresses.filter((each) => isPodAddressIn('10.0.1.0/24', each))).toEqual(['10.0.1.2', '10.0.1.254']);
});
