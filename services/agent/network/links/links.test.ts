import { create } from '@bufbuild/protobuf';
import { decode } from 'dns-packet';
import { describe, expect, test } from 'vitest';
import { NodeRouteSchema } from '../../../../gen/berth/internal/v1/routes_pb.ts';
import { formatCidr, parseCidr } from '../../../../libs/basics/net/ipv4.ts';
import type { KernelLink, KernelState } from './kernel-state.ts';
import { planFdb, planLinks, planRoutes, type WantedLinks } from './link-plan.ts';
import { type Peer, peersOf } from './peers.ts';
import { paddedQuery, sampleOf } from './reachability.ts';
import { wireguardConfigOf } from './wireguard.ts';

const keyOf = (byte: number): string => Buffer.alloc(32, byte).toString('base64');
const RANGES = { podRange: parseCidr('10.64.0.0/11'), serviceRange: parseCidr('10.96.0.0/16') };
const OWN_SUBNET = parseCidr('10.64.0.0/24');

function peer(number: number, more: Partial<Peer> = {}): Peer {
  const [high, low] = [number >> 8, number & 255];
  const [node, subnet] = [`n${String(number).padStart(4, '0')}`, parseCidr(`10.${64 + high}.${low}.0/24`)];
  return { node, address: `198.18.${high}.${low}`, subnet, wireguardKey: undefined, mtu: 1500, ...more };
}

const manyPeers = (count: number): Peer[] => Array.from({ length: count }, (_, index) => peer(index + 1));

describe('peers', () => {
  function peersAmong(reports: Record<string, object>, ownKey?: string): Peer[] {
    const routes = Object.entries(reports).map(([node, fields], index) => {
      const usual = { address: `192.0.2.${index + 2}`, subnet: `10.64.${index + 1}.0/24` };
      return [node, create(NodeRouteSchema, { ...usual, ...fields })] as const;
    });
    return peersOf(new Map(routes), {
      ...RANGES,
      ownAddresses: new Set(['192.0.2.1']),
      ownSubnets: [OWN_SUBNET],
      ownKey,
    });
  }

  test('a node whose report is unusable is left out, and the rest are kept', () => {
    const reports = {
      good: {},
      loopback: { address: '127.0.0.2' },
      here: { address: '192.0.2.1' },
      inside: { address: '10.64.7.7' },
      named: { address: 'node two' },
      lacking: { subnet: '' },
      outside: { subnet: '192.168.0.0/24' },
      ours: { subnet: '10.64.0.0/24' },
      twin: { subnet: '10.64.1.0/24' },
      garbled: { wireguardKey: `${keyOf(2)}\n` },
      cloned: { wireguardKey: keyOf(1) },
    };
    expect(peersAmong(reports, keyOf(1)).map(({ node }) => node)).toEqual(['good']);
  });

  test('a pair uses WireGuard only if both have a key', () => {
    const reports = { a: { wireguardKey: keyOf(2) }, b: {} };
    expect(peersAmong(reports, keyOf(1)).map(({ wireguardKey }) => wireguardKey)).toEqual([keyOf(2), undefined]);
    expect(peersAmong(reports).map(({ wireguardKey }) => wireguardKey)).toEqual([undefined, undefined]);
  });

  test('the nodes of one machine are one peer of WireGuard, and one entry of the FDB', () => {
    const nodes = [peer(1), peer(2, { address: '198.18.0.1' })];
    const keyed = nodes.map((each) => ({ ...each, wireguardKey: keyOf(2) }));
    expect(
      wireguardConfigOf({ privateKey: keyOf(9), publicKey: '' }, keyed)
        .split('[Peer]\n')
        .slice(1),
    ).toEqual([`PublicKey = ${keyOf(2)}\nEndpoint = 198.18.0.1:7471\nAllowedIPs = 10.64.1.0/24, 10.64.2.0/24\n`]);
    expect(planFdb(nodes, new Map())).toHaveLength(1);
  });
});

describe('the plan for a machine with 5,000 peers on VXLAN', () => {
  const peers = manyPeers(5_000);
  const [address, source] = ['192.0.2.1', '10.64.0.1'];
  const subnets = [{ node: 'own', address, subnet: OWN_SUBNET }];
  const wanted: WantedLinks = { ...RANGES, subnets, gateway: source, address, peers, mtu: 1440 };
  const link = (more: Partial<KernelLink>): KernelLink => ({
    mtu: 1440,
    isUp: true,
    mac: '',
    local: undefined,
    addresses: [],
    ...more,
  });
  const macOf = (each: Peer): string =>
    `02:b1:${Buffer.from(each.address.split('.').map(Number)).toString('hex').match(/../g)?.join(':')}`;
  const viaOf = ({ subnet }: Peer): string => formatCidr(subnet).replace('0/24', '1');
  const fdb = new Map(peers.map((each) => [macOf(each), each.address]));
  const kernel: KernelState = {
    links: new Map([
      ['berth0', link({ mac: '02:b0:00:00:00:01', addresses: [source] })],
      ['berth-vx', link({ mac: '02:b1:c0:00:02:01' })],
    ]),
    routes: [
      { destination: '10.64.0.0/11' },
      ...['10.96.0.0/16', '240.0.0.0/5'].map((destination) => ({ destination, link: 'berth0', source })),
      ...peers.map((each) => ({ destination: formatCidr(each.subnet), link: 'berth-vx', via: viaOf(each), source })),
    ].map((route) => ({ ...route, table: 'main', isOwn: true })),
    neighbours: new Map(peers.map((each) => [`${viaOf(each)} dev berth-vx`, macOf(each)])),
  };

  test("pods' routes are given their new source before the first node's gateway goes", () => {
    const pods = [
      { destination: '10.64.0.2/32', link: 'berthp0a400002' },
      { destination: '10.95.0.2/32', link: 'berthp0a5f0002' },
    ].map((route) => ({ ...route, source: '10.95.0.1', table: 'main', isOwn: true }));
    const links = new Map([...kernel.links, ['berth0', link({ addresses: ['10.95.0.1', source] })]]);
    expect(planRoutes(wanted, { ...kernel, links, routes: [...kernel.routes, ...pods] })).toEqual([
      'route replace 10.64.0.2/32 dev berthp0a400002 src 10.64.0.1 proto 74',
      'address delete 10.95.0.1/32 dev berth0',
    ]);
  });

  test('is empty when nothing has changed', () => {
    expect([...planLinks(wanted, kernel), ...planRoutes(wanted, kernel), ...planFdb(peers, fdb)]).toEqual([]);
  });

  test('touches only the peer that changes to WireGuard', () => {
    const changed = { ...wanted, peers: [peer(1, { wireguardKey: keyOf(2) }), ...peers.slice(1)] };
    expect(planLinks(changed, kernel)).toEqual(['link add berth-wg type wireguard', 'link set berth-wg mtu 1440 up']);
    expect(planRoutes(changed, { ...kernel, links: new Map([...kernel.links, ['berth-wg', link({})]]) })).toEqual([
      'route replace 10.64.1.0/24 dev berth-wg src 10.64.0.1 proto 74',
      'neigh delete 10.64.1.1 dev berth-vx',
    ]);
    expect(planFdb(changed.peers, fdb)).toEqual(['fdb delete 02:b1:c6:12:00:01 dev berth-vx self']);
  });
});

describe('the check of peers', () => {
  test('asks a bounded sample, and every node is in the sample of another', () => {
    const nodes = manyPeers(200);
    const samples = nodes.map((own) =>
      sampleOf(
        nodes.filter((each) => each !== own),
        own.node,
      ),
    );
    expect(new Set(samples.map((sample) => new Set(sample).size))).toEqual(new Set([32]));
    expect(new Set(samples.flat()).size).toBe(nodes.length);
  });

  test('sends a valid DNS query of the size that is asked for', () => {
    const query = paddedQuery(1_412);
    expect(decode(query)).toMatchObject({ questions: [{ name: '.', type: 'NS' }], additionals: [{ type: 'OPT' }] });
    expect([query.length, decode.bytes]).toEqual([1_412, 1_412]);
  });
});
