import { sleep } from '../../libs/basics/async/wait.ts';
import { ADDON_LABEL } from '../../libs/model/apps/addon-types.ts';
import { type Figure, repeat } from '../figures.ts';
import type { Cluster } from './cluster.ts';
import { isOnLan } from './lan.ts';

/** Lets one start finish before the next is timed. */
const PAUSE_MS = 200;
/** An add-on's host process joins the pod network where it can. A tenant's would not run on host ports at all. */
const METADATA = { namespace: 'starts', labels: { [ADDON_LABEL]: 'bench' } };

/** Starts the same pod in turn on the worker, and on a node like it that has the pod network off. */
export async function compareStarts(cluster: Cluster, load: string, count: number): Promise<Figure[]> {
  await cluster.join('plain', '--pod-network', 'off');
  await cluster.apply({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: METADATA.namespace } });
  // With a Service in its namespace, as is usual, a pod also gets rules of its own.
  const metadata = { name: 'db', namespace: METADATA.namespace };
  await cluster.apply({
    apiVersion: 'v1',
    kind: 'Service',
    metadata,
    spec: { selector: { app: 'db' }, ports: [{ port: 5432 }] },
  });
  let started = 0;
  async function time(node: string): Promise<number> {
    await sleep(PAUSE_MS);
    const { pod, ms } = await cluster.runPod({ ...METADATA, name: `pod-${++started}` }, node);
    const address = pod.status?.podIp ?? '';
    if (isOnLan(address) !== (node === 'plain')) throw new Error(`a pod on ${node} has the address "${address}"`);
    return ms;
  }
  const timeBoth = async () => ({ hostPorts: await time('plain'), podNetwork: await time('worker') });
  // The new agent's first pod would also wait for its router to open the Services' ports.
  await timeBoth();
  const pairs = await repeat(count, timeBoth);
  return [
    { name: `A start on host ports, ${load}`, unit: 'ms', samples: pairs.map(({ hostPorts }) => hostPorts) },
    { name: `A start on the pod network, ${load}`, unit: 'ms', samples: pairs.map(({ podNetwork }) => podNetwork) },
    {
      name: 'Added by the network, by pair',
      unit: 'ms',
      samples: pairs.map((pair) => pair.podNetwork - pair.hostPorts),
    },
  ];
}
