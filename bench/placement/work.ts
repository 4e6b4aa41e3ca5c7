// What every system is given to place, in words that belong to none of them.

/** In thousandths of a CPU or GPU, and MiB. */
export interface Amounts {
  readonly cpu: number;
  readonly memory: number;
  readonly gpu: number;
}

export interface NodeShape extends Amounts {
  readonly zone: string;
  /** The size of its one volume group, or 0. */
  readonly diskGiB: number;
}

/** A workload, or without `replicas` a single pod. Its pods' names are its own, or that and "-" and more. */
export interface Group extends Amounts {
  readonly name: string;
  readonly replicas?: number;
  /** Spread evenly over the zones, and never two on a node. */
  readonly apart?: boolean;
  readonly claimsGiB?: readonly number[];
}

export interface Work {
  readonly nodes: readonly NodeShape[];
  readonly groups: readonly Group[];
  /** More is asked than may fit, so a pod may be left waiting. */
  readonly overfull?: boolean;
}

export type Strategy = 'spread' | 'binpack';

export const PODS_PER_NODE = 110;
const REPLICAS = 100;
const ZONES = 3;
const SMALL: Amounts = { cpu: 1_000, memory: 1_024, gpu: 0 };

const times = <Item>(count: number, make: (index: number) => Item): Item[] =>
  Array.from({ length: Math.ceil(count) }, (_, index) => make(index));

/** Simulated nodes have these names, so the peers' get them too. */
export const nodeName = (index: number): string => `sim-${index + 1}`;

export const countPods = (groups: readonly Group[]): number =>
  groups.reduce((sum, { replicas = 1 }) => sum + replicas, 0);

export const lonePod = (name: string): Group => ({ name, ...SMALL });

function fleet(scale: number, diskGiB = 0): NodeShape[] {
  // However small the work, a workload's pods must be able to keep apart.
  return times(Math.max(5_000 * scale, 2 * REPLICAS), (index) => ({
    cpu: 32_000,
    memory: 131_072,
    gpu: 0,
    zone: `z${index % ZONES}`,
    diskGiB,
  }));
}

function workloads(count: number, extra: Partial<Group> = {}): Group[] {
  return times(count, (index) => ({ name: `w${index}`, replicas: REPLICAS, ...SMALL, ...extra }));
}

/** 39 sizes of CPU and 32 of memory, which pair up in all 1,248 ways. */
function singles(count: number, prefix: string, extraCpu = 0): Group[] {
  return times(count, (index) => ({
    name: `${prefix}${index}`,
    cpu: extraCpu + 100 * (1 + ((index * 7) % 39)),
    memory: 256 * (1 + ((index * 11) % 32)),
    gpu: 0,
  }));
}

/** At a `scale` of 1 each has 5,000 nodes. */
export const WORKS = {
  plain: (scale: number): Work => ({ nodes: fleet(scale), groups: workloads(100 * scale) }),
  singles: (scale: number): Work => ({ nodes: fleet(scale), groups: singles(10_000 * scale, 'p') }),
  apart: (scale: number): Work => ({ nodes: fleet(scale), groups: workloads(100 * scale, { apart: true }) }),
  claims: (scale: number): Work => ({
    nodes: fleet(scale, 1_024),
    groups: workloads(100 * scale, { claimsGiB: [100, 20] }),
  }),
  tenfold: (scale: number): Work => ({ nodes: fleet(scale), groups: workloads(1_000 * scale) }),
};

/** Each asks for more CPU than any node has. */
export const misfits = (scale: number): Group[] => singles(10_000 * scale, 'misfit', 32_000);
