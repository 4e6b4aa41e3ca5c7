// The nodes and pods that every system is given, in a form that is neutral between the systems.

/** In thousandths of a CPU or GPU, and MiB. */
export interface PodResources {
  readonly cpu: number;
  readonly memory: number;
  readonly gpu: number;
}

export interface NodeShape extends PodResources {
  readonly zone: string;
  /** The size of its one volume group, or 0. */
  readonly diskGiB: number;
}

/** A workload, or without `replicas` a single pod. Each pod is named `name`, or `name`, "-" and a suffix. */
export interface PodGroup extends PodResources {
  readonly name: string;
  readonly replicas?: number;
  /** Spread evenly over the zones, and never two on a node. */
  readonly apart?: boolean;
  readonly claimsGiB?: readonly number[];
}

export interface Scenario {
  readonly nodes: readonly NodeShape[];
  readonly groups: readonly PodGroup[];
  /** The pods may not all fit, so some may stay pending. */
  readonly overfull?: boolean;
}

export type PackingStrategy = 'spread' | 'binpack';

export const PODS_PER_NODE = 110;
const REPLICAS = 100;
const ZONES = 3;
const SMALL: PodResources = { cpu: 1_000, memory: 1_024, gpu: 0 };

const times = <Item>(count: number, make: (index: number) => Item): Item[] =>
  Array.from({ length: Math.ceil(count) }, (_, index) => make(index));

/** Simulated nodes have these names, so the peers' get them too. */
export const nodeName = (index: number): string => `sim-${index + 1}`;

export const countPods = (groups: readonly PodGroup[]): number =>
  groups.reduce((sum, { replicas = 1 }) => sum + replicas, 0);

export const singlePod = (name: string): PodGroup => ({ name, ...SMALL });

function fleet(scale: number, diskGiB = 0): NodeShape[] {
  // Even at a small scale, there must be enough nodes for anti-affinity to be satisfiable.
  return times(Math.max(5_000 * scale, 2 * REPLICAS), (index) => ({
    cpu: 32_000,
    memory: 131_072,
    gpu: 0,
    zone: `z${index % ZONES}`,
    diskGiB,
  }));
}

function workloads(count: number, extra: Partial<PodGroup> = {}): PodGroup[] {
  return times(count, (index) => ({ name: `w${index}`, replicas: REPLICAS, ...SMALL, ...extra }));
}

/** 39 sizes of CPU and 32 of memory, which pair up in all 1,248 ways. */
function singles(count: number, prefix: string, extraCpu = 0): PodGroup[] {
  return times(count, (index) => ({
    name: `${prefix}${index}`,
    cpu: extraCpu + 100 * (1 + ((index * 7) % 39)),
    memory: 256 * (1 + ((index * 11) % 32)),
    gpu: 0,
  }));
}

/** At a `scale` of 1 each has 5,000 nodes. */
export const SCENARIOS = {
  plain: (scale: number): Scenario => ({ nodes: fleet(scale), groups: workloads(100 * scale) }),
  singles: (scale: number): Scenario => ({ nodes: fleet(scale), groups: singles(10_000 * scale, 'p') }),
  apart: (scale: number): Scenario => ({ nodes: fleet(scale), groups: workloads(100 * scale, { apart: true }) }),
  claims: (scale: number): Scenario => ({
    nodes: fleet(scale, 1_024),
    groups: workloads(100 * scale, { claimsGiB: [100, 20] }),
  }),
  tenfold: (scale: number): Scenario => ({ nodes: fleet(scale), groups: workloads(1_000 * scale) }),
};

/** Each asks for more CPU than any node has. */
export const unschedulablePods = (scale: number): PodGroup[] => singles(10_000 * scale, 'misfit', 32_000);
