import type { MessageInitShape } from '@bufbuild/protobuf';
import { UsageQuerySchema, type UsageReport, UsageReportSchema } from '../../../gen/berth/internal/v1/pod_access_pb.ts';
import { inParallel } from '../../basics/async/in-parallel.ts';
import { fromBinary, toBinary } from '../../basics/codec/codec.ts';
import { hasCode } from '../../basics/errors/berth-error.ts';
import type { Bus } from '../../transport/bus/bus.ts';
import { subjects } from '../../transport/bus/subjects.ts';

const NODES_AT_ONCE = 256;
const ATTEMPTS = 8;
/** A node that has no recent reading takes half a second to make one. */
const ATTEMPT_TIMEOUT_MS = 1_000;

export interface ResourceUse {
  /** Thousandths of a core, averaged since the previous reading, which was 0.5 to 30 s ago. */
  readonly cpuMilli: number;
  readonly memoryBytes: number;
}

/** The sum of a pod's running containers, and each by its name. */
interface PodUse extends ResourceUse {
  readonly containers: ReadonlyMap<string, ResourceUse>;
}

interface UsageOptions {
  readonly signal?: AbortSignal;
  /** How many nodes are asked at once. */
  readonly concurrency?: number;
  readonly attemptTimeoutMs?: number;
}

/** Keeps a faulty node's NaN or negative figure out of sums and averages. */
function sane({ cpuMilli, memoryBytes }: ResourceUse = { cpuMilli: 0, memoryBytes: 0 }): ResourceUse {
  const amount = (value: number): number => (Number.isFinite(value) && value > 0 ? value : 0);
  return { cpuMilli: amount(cpuMilli), memoryBytes: amount(memoryBytes) };
}

async function queryNode(
  bus: Bus,
  node: string,
  query: MessageInitShape<typeof UsageQuerySchema>,
  { signal, attemptTimeoutMs: timeoutMs = ATTEMPT_TIMEOUT_MS }: UsageOptions,
): Promise<UsageReport | undefined> {
  const data = toBinary(UsageQuerySchema, query);
  for (let attempt = 0; attempt < ATTEMPTS && !signal?.aborted; attempt++) {
    try {
      return fromBinary(UsageReportSchema, await bus.request(subjects.node(node, 'usage'), data, { timeoutMs }));
    } catch (error) {
      // Only a timeout is retried. Any other failure means that the node is absent or that its reply is malformed.
      if (!hasCode(error, 'DeadlineExceeded')) break;
    }
  }
  return undefined;
}

/**
 * The pods' current usage by uid, with one request to each node. A pod is left out, and not reported as zero, if it
 * runs nothing or its node is simulated or silent.
 */
export async function readPodUsage(
  bus: Bus,
  pods: Iterable<{ readonly node: string; readonly metadata: { readonly uid: string } }>,
  options: UsageOptions = {},
): Promise<Map<string, PodUse>> {
  const byNode = new Map<string, Set<string>>();
  for (const { node, metadata } of pods) {
    if (node !== '') byNode.set(node, (byNode.get(node) ?? new Set<string>()).add(metadata.uid));
  }
  const found = new Map<string, PodUse>();
  const { concurrency: limit = NODES_AT_ONCE, signal } = options;
  await inParallel(byNode, { limit, signal }, async ([node, uids]) => {
    const report = await queryNode(bus, node, { podUids: [...uids] }, options);
    // A node is trusted only about its own pods.
    for (const reading of report?.pods.filter(({ uid }) => uids.has(uid)) ?? []) {
      const containers = new Map(reading.containers.map(({ name, usage }) => [name, sane(usage)]));
      const total = (part: keyof ResourceUse): number =>
        [...containers.values()].reduce((sum, use) => sum + use[part], 0);
      found.set(reading.uid, { cpuMilli: total('cpuMilli'), memoryBytes: total('memoryBytes'), containers });
    }
  });
  return found;
}

/** What each node's whole machine uses now. Simulated and silent nodes are left out. */
export async function readNodeUsage(
  bus: Bus,
  nodes: Iterable<string>,
  options: UsageOptions = {},
): Promise<Map<string, ResourceUse>> {
  const found = new Map<string, ResourceUse>();
  const { concurrency: limit = NODES_AT_ONCE, signal } = options;
  await inParallel(nodes, { limit, signal }, async (node) => {
    const report = await queryNode(bus, node, { machine: true }, options);
    if (report?.machine) found.set(node, sane(report.machine));
  });
  return found;
}
