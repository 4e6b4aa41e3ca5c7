import { cpus, freemem, totalmem } from 'node:os';
import type { MessageInitShape } from '@bufbuild/protobuf';
import type { UsageQuery, UsageReportSchema } from '../../../gen/berth/internal/v1/pod_access_pb.ts';
import { sleep } from '../../../libs/basics/async/wait.ts';
import { getOrAdd } from '../../../libs/basics/collections/maps.ts';
import type { ResourceUse } from '../../../libs/model/nodes/usage.ts';
import { containersOf } from '../../../libs/model/tenants/pod-specs.ts';
import type { LocalPod, LocalPods } from '../node/local-node.ts';
import type { Instance, RunUsage } from '../runtimes/runtime.ts';

const WINDOW_MIN_MS = 500;
const WINDOW_MAX_MS = 30_000;
/** A reading is kept for longer than a caller waits to ask again, so a slow one is ready for the retry. */
const CACHE_MS = 2_000;

type UsageReport = MessageInitShape<typeof UsageReportSchema>;
type Meter = () => Promise<ResourceUse>;

/** Turns a CPU counter into a rate. It reads only when asked, so an idle agent does no work for it. */
function createMeter(read: () => Promise<RunUsage>): Meter {
  let last: (RunUsage & { readonly atMs: number }) | undefined;
  let current: Promise<ResourceUse> | undefined;
  let staleAtMs = 0;
  const sample = async (): Promise<RunUsage & { atMs: number }> => ({ ...(await read()), atMs: performance.now() });

  async function measure(): Promise<ResourceUse> {
    if (last === undefined || performance.now() - last.atMs > WINDOW_MAX_MS) {
      last = await sample();
      await sleep(WINDOW_MIN_MS);
    }
    const before = last;
    last = await sample();
    // Without a cgroup, the count drops when a child process exits.
    const cpuMs = Math.max(0, last.cpuMs - before.cpuMs);
    return { cpuMilli: (1_000 * cpuMs) / (last.atMs - before.atMs), memoryBytes: last.memoryBytes };
  }

  return () => {
    if (current && performance.now() < staleAtMs) return current;
    staleAtMs = Number.POSITIVE_INFINITY;
    current = measure().finally(() => {
      staleAtMs = performance.now() + CACHE_MS;
    });
    return current;
  };
}

async function machineUsage(): Promise<RunUsage> {
  const cpuMs = cpus().reduce((sum, { times }) => sum + times.user + times.nice + times.sys + times.irq, 0);
  return { cpuMs, memoryBytes: totalmem() - freemem() };
}

export function createUsageReader(pods: LocalPods): (query: UsageQuery) => Promise<UsageReport> {
  const meters = new WeakMap<Instance, Meter>();
  const machineMeter = createMeter(machineUsage);

  function measure(instance: Instance): Promise<ResourceUse> {
    const meter = getOrAdd(meters, instance, () => createMeter(() => instance.usage()));
    return meter();
  }

  async function readPod(pod: LocalPod): Promise<{ uid: string; containers: { name: string; usage: ResourceUse }[] }> {
    const readings = containersOf(pod.spec).flatMap(({ name }) => {
      const instance = pod.container(name)?.instance;
      return instance ? measure(instance).then((usage) => ({ name, usage })) : [];
    });
    // A container may exit while it is read. The pod then gets no reading, since a partial sum would mislead.
    return { uid: pod.uid, containers: await Promise.all(readings).catch(() => []) };
  }

  return async (query) => {
    const wanted = new Set(query.podUids);
    const [machine, readings] = await Promise.all([
      query.machine ? machineMeter() : undefined,
      Promise.all(pods.list().flatMap((pod) => (wanted.has(pod.uid) ? readPod(pod) : []))),
    ]);
    return { machine, pods: readings.filter(({ containers }) => containers.length > 0) };
  };
}
