import { sleep } from '../../libs/basics/async/wait.ts';
import { addressAt, type Cidr, parseCidr } from '../../libs/basics/net/ipv4.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import type { Cluster } from './cluster.ts';

const PORTS = [
  { name: 'http', port: 8080 },
  { name: 'metrics', port: 9090 },
  { name: 'grpc', port: 9000 },
];
const ENDPOINTS = 5;
const SERVICES_PER_APPLY = 200;
const POLL_MS = 500;
const WAIT_MAX_MS = 120_000;

const portsOf = (index: number): object[] => PORTS.slice(0, 1 + (index % PORTS.length));

/** A Service's endpoints are at the end of the pod range, where no pod is, and nothing dials them. */
function manifestsOf(index: number, podRange: Cidr): object[] {
  const name = `service-${index}`;
  const ports = portsOf(index);
  const endpoints = Array.from({ length: ENDPOINTS }, (_, each) => ({
    addresses: [addressAt(podRange, podRange.size - 2 - index * ENDPOINTS - each)],
  }));
  const metadata = { name, labels: { 'kubernetes.io/service-name': name } };
  return [
    { apiVersion: 'v1', kind: 'Service', metadata: { name }, spec: { ports } },
    { apiVersion: 'discovery.k8s.io/v1', kind: 'EndpointSlice', metadata, addressType: 'IPv4', ports, endpoints },
  ];
}

async function until(condition: () => Promise<boolean>): Promise<void> {
  const endMs = performance.now() + WAIT_MAX_MS;
  while (!(await condition())) {
    if (performance.now() > endMs) throw new Error("the Services did not all reach the worker's rules");
    await sleep(POLL_MS);
  }
}

/** Resolves once the worker's kernel has every endpoint. */
export async function addServices({ client, apply, worker }: Cluster, count: number): Promise<void> {
  const podRange = parseCidr((await client.get(kinds.Network, 'default'))?.spec?.podRange ?? '');
  const services = Array.from({ length: count }, (_, index) => manifestsOf(index, podRange));
  while (services.length > 0) await apply(...services.splice(0, SERVICES_PER_APPLY).flat());

  const wanted = Array.from({ length: count * ENDPOINTS }, (_, index) =>
    addressAt(podRange, podRange.size - 2 - index),
  );
  // nft begins a listing again at each change, so the whole table is listed only once its chains are there.
  const portCount = Array.from({ length: count }, (_, index) => portsOf(index)).flat().length;
  await until(async () => (await worker.nft('list chains')).split('chain service-').length > portCount);
  await until(async () => {
    const found = new Set((await worker.nft('list table inet berth')).match(/\d+\.\d+\.\d+\.\d+/g));
    return wanted.every((address) => found.has(address));
  });
}
