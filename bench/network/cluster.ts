import { mkdir, readFile, symlink } from 'node:fs/promises';
import { delimiter, join } from 'node:path';
import type { Pod } from '../../gen/berth/v1/pod_pb.ts';
import { sleep } from '../../libs/basics/async/wait.ts';
import { type BerthClient, connect } from '../../libs/client/berth/client.ts';
import { parseObjects } from '../../libs/decisions/manifest/read.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { runTool } from '../../services/agent/system/shell.ts';
import { BERTH, environmentFor } from '../../test/support/deployments.ts';
import { type Started, startProcess } from '../../test/support/processes.ts';
import { findOnPath, unpackProgram } from '../../test/support/programs.ts';
import type { Rig } from '../rig.ts';
import { type Host, startHost } from './host.ts';
import { createLan, type Lan, type Machine } from './lan.ts';

/** A tenant's, since its host processes join the pod network, and need no engine. */
export const NAMESPACE = 'bench';
export const PORTS = { iperf: 5201, echo: 5202 };
/** The label by which the Service in front of the target pod selects it. */
export const SERVING = { serving: 'yes' };
const POD_START_MAX_MS = 60_000;

interface PodMetadata {
  readonly name: string;
  readonly namespace: string;
  readonly labels?: object;
}

/** A server with a node of its own, and a joined agent named "worker". They reach each other by VXLAN. */
export interface Cluster {
  readonly lan: Lan;
  readonly client: BerthClient;
  readonly worker: Machine & { readonly pid: number };
  /** In a pod on the worker. */
  readonly source: Host;
  /** In the pod "target" on the server, which the Service at `serviceAddress` leads to. */
  readonly target: Host;
  readonly serviceAddress: string;
  apply(...manifests: object[]): Promise<unknown>;
  join(name: string, ...flags: string[]): Promise<unknown>;
  /** Times it from the apply call until the stored status names its process, and that runs the pod's program. */
  runPod(metadata: PodMetadata, node: string): Promise<{ pod: Pod; pid: number; ms: number }>;
}

const TENANT = [
  {
    apiVersion: 'berth/v1',
    kind: 'Plan',
    metadata: { name: 'bench' },
    spec: { default: true, resources: { requests: { cpu: '1m', memory: '8Mi' }, limits: { cpu: 1, memory: '64Mi' } } },
  },
  { apiVersion: 'v1', kind: 'Namespace', metadata: { name: NAMESPACE }, spec: { owner: 'bench' } },
];
const SERVICE = {
  apiVersion: 'v1',
  kind: 'Service',
  metadata: { name: 'target', namespace: NAMESPACE },
  spec: { selector: SERVING, ports: Object.entries(PORTS).map(([name, port]) => ({ name, port })) },
};

const objectsOf = (manifests: object[]) => parseObjects(manifests.map((each) => JSON.stringify(each)).join('\n---\n'));

async function runPod(client: BerthClient, metadata: PodMetadata, node: string): ReturnType<Cluster['runPod']> {
  const { name, namespace } = metadata;
  const ports = Object.values(PORTS).map((containerPort) => ({ containerPort }));
  const spec = {
    nodeSelector: { 'kubernetes.io/hostname': node },
    containers: [{ name: 'main', command: ['sleep', '3600'], ports }],
  };
  const objects = objectsOf([{ apiVersion: 'v1', kind: 'Pod', metadata, spec }]);
  const filter = { name, namespace, signal: AbortSignal.timeout(POD_START_MAX_MS) };
  let startMs = 0;
  let pod: Pod | undefined;
  for await (const { changes, synced } of client.watch(kinds.Pod, filter)) {
    if (synced) {
      startMs = performance.now();
      await client.apply(objects);
    }
    pod = changes.at(-1)?.object ?? pod;
    const pid = pod?.status?.containerStatuses[0]?.pid;
    if (!pod || !pid) continue;
    // The process has its id before it has entered the pod's network.
    while ((await readFile(`/proc/${pid}/comm`, 'utf8')) !== 'sleep\n') await sleep(1);
    return { pod, pid, ms: performance.now() - startMs };
  }
  throw new Error(`${name} did not start: ${JSON.stringify(pod?.status?.conditions.map(({ message }) => message))}`);
}

export async function startCluster({ home, teardown }: Rig): Promise<Cluster> {
  const programs = join(home, 'bin');
  await mkdir(programs);
  const nats = findOnPath('nats-server') ?? unpackProgram('nats-server', 'usr/sbin/nats-server');
  await symlink(nats, join(programs, 'nats-server'));
  const lan = await createLan();

  async function start(name: string, argsOf: (machine: Machine) => string[]): Promise<Cluster['worker'] & Started> {
    const machine = await lan.add(name);
    // Node runs with its own defaults, as it does for users.
    const settings = { BERTH_POD_NETWORK: 'auto', NODE_OPTIONS: '', PATH: programs + delimiter + process.env.PATH };
    const env = environmentFor(join(home, name), settings);
    const berth = (...args: string[]): Started =>
      startProcess('nsenter', [`--net=${machine.path}`, process.execPath, BERTH, ...args], env);
    const started = berth(...argsOf(machine), '--node-name', name);
    // Pods' cgroups are the real machine's, and would outlive the namespaces.
    teardown.add({ close: async () => void (await berth('down').exited) });
    await started.waitFor(/ is ready/);
    return { ...machine, ...started, pid: started.child.pid ?? Number.NaN };
  }

  const server = await start('server', ({ address }) => ['up', '--listen', address]);
  const client = await connect({ home: join(home, 'server') });
  teardown.add({ close: async () => client.close() });
  const apply = (...manifests: object[]) => client.apply(objectsOf(manifests));

  async function joinNode(name: string, ...flags: string[]): Promise<Cluster['worker']> {
    const create = [process.execPath, BERTH, 'token', 'create', '--join'];
    const token = await runTool(['env', `BERTH_HOME=${join(home, 'server')}`, ...create]);
    return start(name, () => ['agent', '--join', token.trim(), ...flags]);
  }

  async function hostIn(name: string, node: string, labels?: object): Promise<Host> {
    const { pid } = await runPod(client, { name, namespace: NAMESPACE, labels }, node);
    return teardown.add(startHost(`/proc/${pid}/ns/net`));
  }

  const worker = await joinNode('worker');
  for (const manifest of [...TENANT, SERVICE]) await apply(manifest);
  const [source, target] = await Promise.all([
    hostIn('source', 'worker'),
    hostIn('target', 'server', SERVING),
    ...['second', 'third'].map((name) => runPod(client, { name, namespace: NAMESPACE }, 'worker')),
  ]);
  const serviceAddress = (await client.get(kinds.Service, 'target', NAMESPACE))?.spec?.clusterIp ?? '';
  await target.call('echo', { host: '0.0.0.0', port: PORTS.echo });
  await source.call('untilOpen', { host: serviceAddress, port: PORTS.echo });
  if (!(await server.ip('link show')).includes('berth-vx')) {
    throw new Error('the nodes chose WireGuard; take "wg" off this machine to measure VXLAN');
  }
  return {
    lan,
    client,
    worker,
    source,
    target,
    serviceAddress,
    apply,
    join: joinNode,
    runPod: runPod.bind(null, client),
  };
}
