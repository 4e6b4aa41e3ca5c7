import type { Node, NodeStatus } from '../../../gen/berth/v1/cluster_pb.ts';
import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import type { DiskLedger } from '../../../libs/decisions/placement/disks/ledger.ts';
import { type Amounts, allocatableOf, demandOf } from '../../../libs/model/pods/demand.ts';
import { holdsCapacity, type PodRecord } from '../../../libs/model/pods/pod-record.ts';

/** What is committed, as pod-source knows it. */
export interface Fleet {
  pod(key: string): PodRecord | undefined;
  podsOn(node: string): Iterable<PodRecord>;
  podsOfGang(gang: string): PodRecord[];
  node(name: string): Node | undefined;
  offer(node: string): NodeStatus | undefined;
  readonly disks: DiskLedger;
}

/** A scratch account of nodes' room, for checking one batch against what is committed. */
export interface Room {
  /** Why the pod does not fit, or undefined after charging it. `held` is what it has there already. */
  take(node: string, spec: PodSpec, held?: PodSpec): string | undefined;
  giveBack(node: string, spec: PodSpec): void;
  /** Frees what the node keeps for a pod that has come back to it, or with `sign` -1 keeps it again. */
  unkeep(node: string, kept: Amounts, sign?: 1 | -1): void;
  /** Why the node cannot keep room for a pod whose volume is moving there, or undefined once it does. */
  keep(node: string, pod: string, amounts: Amounts): string | undefined;
}

interface Account {
  readonly free: Map<string, number>;
  readonly hostPorts: Set<string>;
  /** The absent pods that room is kept for. */
  readonly keptFor: Set<string>;
}

const allocatables = new WeakMap<NodeStatus, { node: Node; amounts: Amounts }>();

function allocatable(node: Node, offered: NodeStatus): Amounts {
  const known = allocatables.get(offered);
  if (known?.node === node) return known.amounts;
  const amounts = allocatableOf(node, offered);
  allocatables.set(offered, { node, amounts });
  return amounts;
}

function add(free: Map<string, number>, amounts: Amounts, sign: number): void {
  for (const [resource, amount] of amounts) free.set(resource, (free.get(resource) ?? 0) + sign * amount);
}

function charge({ free, hostPorts }: Account, spec: PodSpec, sign: 1 | -1): void {
  const demand = demandOf(spec);
  add(free, demand.amounts, -sign);
  for (const port of demand.hostPorts) hostPorts[sign > 0 ? 'add' : 'delete'](port);
}

export function createRoom(fleet: Fleet): Room {
  const accounts = new Map<string, Account>();

  function accountOf(name: string): Account | undefined {
    const opened = accounts.get(name);
    if (opened) return opened;
    const node = fleet.node(name);
    const offered = fleet.offer(name);
    if (node === undefined || offered === undefined) return undefined;
    const account = {
      free: new Map(allocatable(node, offered)),
      hostPorts: new Set<string>(),
      keptFor: new Set<string>(),
    };
    for (const pod of fleet.podsOn(name)) if (holdsCapacity(pod)) charge(account, pod.spec, 1);
    for (const { pod, amounts } of fleet.disks.keptCapacityOn(name)) {
      add(account.free, amounts, -1);
      account.keptFor.add(pod);
    }
    accounts.set(name, account);
    return account;
  }

  return {
    take(node, spec, held) {
      const account = accountOf(node);
      if (account === undefined) return `${node} has made no offer`;
      const demand = demandOf(spec);
      const had = held && demandOf(held);
      for (const [resource, amount] of demand.amounts) {
        const growth = amount - (had?.amounts.get(resource) ?? 0);
        if (growth > 0 && growth > (account.free.get(resource) ?? 0)) return `${node} has too little ${resource} free`;
      }
      const taken = demand.hostPorts.find((port) => account.hostPorts.has(port) && !had?.hostPorts.includes(port));
      if (taken) return `port ${taken} is taken on ${node}`;
      if (held) charge(account, held, -1);
      charge(account, spec, 1);
      return undefined;
    },
    giveBack(node, spec) {
      const account = accountOf(node);
      if (account) charge(account, spec, -1);
    },
    unkeep(node, kept, sign = 1) {
      const account = accountOf(node);
      if (account) add(account.free, kept, sign);
    },
    keep(node, pod, amounts) {
      const account = accountOf(node);
      if (account === undefined) return `${node} has made no offer`;
      if (account.keptFor.has(pod)) return undefined;
      const [short] = [...amounts].find(([resource, amount]) => amount > (account.free.get(resource) ?? 0)) ?? [];
      if (short) return `${node} has too little ${short} free for ${pod}`;
      add(account.free, amounts, -1);
      account.keptFor.add(pod);
      return undefined;
    },
  };
}
