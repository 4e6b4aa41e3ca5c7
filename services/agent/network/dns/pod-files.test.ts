import { create } from '@bufbuild/protobuf';
import { describe, expect, test } from 'vitest';
import { PodSpecSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { hostAliasLines, hostnameOf, hostsOf, resolvConfOf } from './pod-files.ts';

const specOf = (fields = {}) => create(PodSpecSchema, fields);
const MACHINE =
  '# made by DHCP\nsearch old.example\nsearch lan.example. .\nnameserver 192.0.2.1 ; first\noptions edns0\n';
const STUB = 'nameserver 127.0.0.53\noptions edns0 attempts:1\n';
const SEARCH = 'search shop.svc.cluster.local svc.cluster.local cluster.local lan.example';
const CLUSTER = [SEARCH, 'nameserver 10.96.0.10', 'options ndots:5 attempts:4'];
const NDOTS = { dnsConfig: { options: [{ name: 'ndots', value: '2' }] } };
const HOST_PORTS = { nameserver: undefined, onPodNetwork: false };

function linesOf(spec, options = {}) {
  const node = { nameserver: '10.96.0.10', machineResolvConf: MACHINE, onPodNetwork: true, ...options };
  const text = resolvConfOf({ spec: specOf(spec), namespace: 'shop', ...node });
  return text?.trimEnd().split('\n');
}

describe('resolv.conf', () => {
  test('follows dnsPolicy', () => {
    const onMachine = { onPodNetwork: false };
    expect(linesOf({})).toEqual(CLUSTER);
    expect(linesOf({ dnsPolicy: 'ClusterFirstWithHostNet' })).toEqual(CLUSTER);
    expect(linesOf({ dnsPolicy: 'ClusterFirstWithHostNet', hostNetwork: true }, onMachine)).toEqual(CLUSTER);
    expect(linesOf({ hostNetwork: true }, onMachine)).toBeUndefined();
    expect(linesOf({ dnsPolicy: 'Default' })).toEqual(['search lan.example', 'nameserver 192.0.2.1', 'options edns0']);
    expect(linesOf({ dnsPolicy: 'None', dnsConfig: { nameservers: ['192.0.2.9'] } })).toEqual(['nameserver 192.0.2.9']);
  });

  test("under Default, the agent stands in for resolvers that a pod's network does not reach", () => {
    const under = (machineResolvConf) => linesOf({ dnsPolicy: 'Default' }, { machineResolvConf });
    expect(under(STUB)).toEqual(['nameserver 10.96.0.10', 'options attempts:1 edns0']);
    expect(under('')).toEqual(['nameserver 10.96.0.10', 'options attempts:4']);
    const mixed = ['192.0.2.1', '169.254.77.7', '2001:db8::1'].map((address) => `nameserver ${address}\n`).join('');
    expect(under(mixed)).toEqual(['nameserver 192.0.2.1', 'nameserver 10.96.0.10', 'options attempts:4']);
  });

  test("adds dnsConfig without repeats, lets its options win, and keeps to the resolver's limits", () => {
    const dnsConfig = {
      nameservers: ['10.96.0.10', '192.0.2.7', '192.0.2.8', '192.0.2.9'],
      searches: ['lan.example', 'own.example'],
      options: [{ name: 'attempts', value: '1' }, { name: 'rotate' }],
    };
    expect(linesOf({ dnsConfig })).toEqual([
      `${SEARCH} own.example`,
      ...['10.96.0.10', '192.0.2.7', '192.0.2.8'].map((address) => `nameserver ${address}`),
      'options ndots:5 attempts:1 rotate',
    ]);
    const searchesKept = (length) => {
      const searches = Array.from({ length: 32 }, (_, index) => `${index}`.padEnd(length, 'a'));
      return linesOf({ dnsConfig: { searches } })[0].split(' ').length - 1;
    };
    expect([searchesKept(3), searchesKept(250)]).toEqual([32, 4 + 7]);
  });

  test("on host ports is the engine's, unless the pod has a dnsConfig", () => {
    const stub = { ...HOST_PORTS, machineResolvConf: STUB };
    expect(linesOf({}, HOST_PORTS)).toBeUndefined();
    expect(linesOf({ dnsPolicy: 'ClusterFirstWithHostNet', hostNetwork: true }, HOST_PORTS)).toBeUndefined();
    expect(linesOf(NDOTS, HOST_PORTS)).toEqual(['search lan.example', 'nameserver 192.0.2.1', 'options edns0 ndots:2']);
    expect(linesOf({ ...NDOTS, hostNetwork: true }, stub)).toContain('nameserver 127.0.0.53');
    expect(() => linesOf(NDOTS, stub)).toThrow('all on its loopback');
  });
});

test("the hosts file has the pod's own names, and then its aliases", () => {
  const hostAliases = [{ ip: '192.0.2.5', hostnames: ['a.example', 'b.example'] }, { ip: '192.0.2.6' }];
  const lines = (spec) => hostsOf({ spec: specOf(spec), name: 'db-0', namespace: 'shop', address: '10.244.0.2' });
  expect(lines({})).toMatch(/^127.0.0.1\tlocalhost\n.*\n10.244.0.2\tdb-0\n$/s);
  expect(lines({ subdomain: 'db', hostAliases }).split('\n').slice(-3)).toEqual([
    '10.244.0.2\tdb-0.db.shop.svc.cluster.local\tdb-0',
    '192.0.2.5\ta.example\tb.example',
    '',
  ]);
  expect(hostAliasLines(specOf({ hostAliases }))).toEqual(['192.0.2.5\ta.example\tb.example']);
});

test('the host name is the short one unless setHostnameAsFQDN and a subdomain say otherwise', () => {
  const nameOf = (spec, name = 'db-0') => hostnameOf(specOf(spec), name, 'shop');
  expect(nameOf({ subdomain: 'db' })).toBe('db-0');
  expect(nameOf({ hostname: 'main', setHostnameAsFqdn: true })).toBe('main');
  expect(nameOf({ subdomain: 'db', setHostnameAsFqdn: true })).toBe('db-0.db.shop.svc.cluster.local');
  expect(nameOf({}, `${'a'.repeat(62)}-b`)).toBe('a'.repeat(62));
  expect(() => nameOf({ subdomain: 'd'.repeat(40), setHostnameAsFqdn: true })).toThrow('at most 64 characters');
});
