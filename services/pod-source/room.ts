import type { Node, NodeStatus } from '../../gen/berth/v1/cluster_pb.ts';
import type { PodSpec } from '../../gen/berth/v1/pod_pb.ts';
import { type Amounts, allocatableOf, demandOf } from '../../libs/placement/demand.ts';
import { holdsRoom, type PodRecord } from '../../libs/pods/pod-record.ts';

/** What is committed, as pod-source knows it. */
export interface Fleet {
  pod(key: string): PodRecord | undefined;
  podsOn(node: string): Iterable<PodRecord>;
  node(name: string): Node | undefined;
  offer(node: string): NodeStatus | undefined;
}

/** A scratch account of nodes' room, for checking one batch against what is committed. */
export interface Room {
  /** Why the pod does not fit, or undefined after charging it. `held` is what it has there already. */
  take(node: string, spec: PodSpec, held?: PodSpec): string | undefined;
  giveBack(node: string, spec: PodSpec): void;
}

interface Account {
  readonly free: Map<string, number>;
  readonly hostPorts: Set<string>;
}

const allocatables = new WeakMap<NodeStatus, { node: Node; amounts: Amounts }>();

function allocatable(node: Node, offered: NodeStatus): Amounts {
  const known = allocatables.get(offered);
  if (known?.node === node) return known.amounts;
  const amounts = allocatableOf(node, offered);
  allocatables.set(offered, { node, amounts });
  return amounts;
}

function charge({ free, hostPorts }: Account, spec: PodSpec, sign: 1 | -1): void {
  const demand = demandOf(spec);
  for (const [resource, amount] of demand.amounts) free.set(resource, (free.get(resource) ?? 0) - sign * amount);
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
    const account = { free: new Map(allocatable(node, offered)), hostPorts: new Set<string>() };
    for (const pod of fleet.podsOn(name)) if (holdsRoom(pod)) charge(account, pod.spec, 1);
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
  };
}
