import { create } from '@bufbuild/protobuf';
import { sleep } from '../../libs/basics/async/wait.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { SELECTED_NODE_ANNOTATION } from '../../libs/model/volumes/claims.ts';
import { type Figure, median, repeat } from '../figures.ts';
import { supportMib } from '../footprint.ts';
import { startCluster } from '../moves/cluster.ts';
import { cpuMsOf, residentMiB } from '../placement/usage.ts';
import type { Rig } from '../rig.ts';
import { oldestReplica, replicate, until } from './copies.ts';

const VOLUMES = 50;
/** Two captures, after which a volume is known to be idle, and time for the heap to shrink. */
const SETTLE_MS = 60_000;
const SETTLE_MIN_MS = 15_000;
/** Two of the agent's resyncs. */
const WATCH_MS = 60_000;
const SAMPLES = 15;

/** An agent with its child processes. */
async function watch(pid: number, durationMs: number): Promise<{ cpuShare: number; mib: number[] }> {
  const cpuMs = (): number => cpuMsOf(pid).own + cpuMsOf(pid).children;
  const [startMs, before] = [performance.now(), cpuMs()];
  const mib = await repeat(SAMPLES, async () => {
    await sleep(durationMs / SAMPLES);
    return residentMiB(pid) + supportMib(pid, new Set());
  });
  return { cpuShare: (100 * (cpuMs() - before)) / (performance.now() - startMs), mib };
}

/** Watches two nodes: first with every volume on one of them, and then with a replica of each on the other. */
export async function* measureIdle(rig: Rig, scale: number): AsyncIterable<Figure> {
  const cluster = await startCluster(rig);
  const { client, deployment } = cluster;
  const claims = Array.from({ length: Math.ceil(scale * VOLUMES) }, (_, index) => `idle-${index}`);
  const spec = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '8Mi' } } };
  const annotations = { [SELECTED_NODE_ANNOTATION]: 'node-1' };
  await client.apply(
    claims.map((name) => create(kinds.PersistentVolumeClaim.schema, { metadata: { name, annotations }, spec })),
  );
  await until('the volumes are Ready', async () => {
    const volumes = await client.list(kinds.PersistentVolume);
    return volumes.filter(({ status }) => status?.data?.state === 'Ready').length === claims.length;
  });
  async function watchBoth() {
    await sleep(Math.max(SETTLE_MIN_MS, scale * SETTLE_MS));
    const watchNode = (node: string) => watch(deployment.pidOf(node), scale * WATCH_MS);
    const [primary, replica] = await Promise.all([watchNode('node-1'), watchNode('node-2')]);
    return { primary, replica };
  }
  const alone = await watchBoth();
  await replicate(cluster, claims);
  const replicated = await watchBoth();

  for (const role of ['primary', 'replica'] as const) {
    const [before, after] = [alone[role], replicated[role]];
    yield {
      name: `${claims.length} idle volumes, the ${role}'s node: CPU`,
      unit: '% of a core',
      samples: [after.cpuShare],
    };
    yield { name: '  the same with no replicas', unit: '% of a core', samples: [before.cpuShare] };
    yield { name: '  memory with no replicas', unit: 'MiB', samples: before.mib };
    yield { name: '  memory above that', unit: 'MiB', samples: after.mib.map((mib) => mib - median(before.mib)) };
  }
  yield { name: 'The oldest replica', unit: 's', samples: [await oldestReplica(cluster, claims.length)] };
}
