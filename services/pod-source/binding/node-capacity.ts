import type { Node, NodeStatus } from '../../../gen/berth/v1/cluster_pb.ts';
import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import { type Amounts, allocatableOf, demandOf } from '../../../libs/model/pods/demand.ts';
import { HeldPorts } from '../../../libs/model/pods/host-ports.ts';
import { holdsCapacity } from '../../../libs/model/pods/pod-record.ts';
import type { PodSourceContext } from '../context.ts';

export interface CapacityToKeep {
  readonly node: string;
  /** "namespace/name". */
  readonly pod: string;
  readonly amounts: Amounts;
}

/** The nodes' free CPU, memory and ports while one batch is checked. It starts from what is committed. */
export interface NodeCapacity {
  /**
   * Charges the pod, or says why it does not fit. In a resize, `current` is the spec that is already charged. `kept` is
   * what `unkeep` has freed for it. So much need only fit beside the node's pods, since it may keep more than it has.
   */
  take(node: string, spec: PodSpec, options?: { current?: PodSpec; kept?: Amounts }): string | undefined;
  release(node: string, spec: PodSpec): void;
  /** Frees the capacity that the node keeps for a pod that is returning. With `sign` -1, keeps it again. */
  unkeep(node: string, kept: Amounts, sign?: 1 | -1): void;
  /**
   * Keeps each amount on its node, for a pod that may move or fail over there; or keeps none, and says why. What is kept
   * already is checked only with `recheck`.
   */
  keep(all: readonly CapacityToKeep[], options?: { recheck?: boolean }): { refusal: string } | { undo(): void };
}

interface Account {
  readonly free: Map<string, number>;
  /** What `free` leaves out for absent pods. */
  readonly kept: Map<string, number>;
  readonly hostPorts: HeldPorts;
  /** The absent pods for which the node keeps capacity. */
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

function chargeKept({ free, kept }: Account, amounts: Amounts, sign: number): void {
  add(free, amounts, -sign);
  add(kept, amounts, sign);
}

function charge({ free, hostPorts }: Account, spec: PodSpec, sign: 1 | -1): void {
  const demand = demandOf(spec);
  add(free, demand.amounts, -sign);
  hostPorts.charge(demand.hostPorts, sign);
}

export function createNodeCapacity({ pods, nodes, offers, disks }: PodSourceContext): NodeCapacity {
  const accounts = new Map<string, Account>();

  function accountOf(name: string): Account | undefined {
    const existing = accounts.get(name);
    if (existing) return existing;
    const node = nodes.items.get(name);
    const offered = offers.offers.get(name)?.status;
    if (node === undefined || offered === undefined) return undefined;
    const account: Account = {
      free: new Map(allocatable(node, offered)),
      kept: new Map(),
      hostPorts: new HeldPorts(),
      keptFor: new Set(),
    };
    for (const pod of pods.onNode(name).values()) if (holdsCapacity(pod)) charge(account, pod.spec, 1);
    for (const { pod, amounts } of disks.keptCapacityOn(name)) {
      chargeKept(account, amounts, 1);
      account.keptFor.add(pod);
    }
    accounts.set(name, account);
    return account;
  }

  return {
    take(node, spec, { current, kept } = {}) {
      const account = accountOf(node);
      if (account === undefined) return `${node} has made no offer`;
      const demand = demandOf(spec);
      const before = current && demandOf(current);
      for (const [resource, amount] of demand.amounts) {
        const growth = amount - (before?.amounts.get(resource) ?? 0);
        const isCovered = growth <= (kept?.get(resource) ?? 0);
        const free = (account.free.get(resource) ?? 0) + (isCovered ? (account.kept.get(resource) ?? 0) : 0);
        if (growth > 0 && growth > free) return `${node} has too little ${resource} free`;
      }
      const taken = demand.hostPorts.find(
        (port) => account.hostPorts.clashWith(port) && !before?.hostPorts.includes(port),
      );
      if (taken) return `port ${taken} is taken on ${node}`;
      if (current) charge(account, current, -1);
      charge(account, spec, 1);
      return undefined;
    },
    release(node, spec) {
      const account = accountOf(node);
      if (account) charge(account, spec, -1);
    },
    unkeep(node, kept, sign = 1) {
      const account = accountOf(node);
      if (account) chargeKept(account, kept, -sign);
    },
    keep(all, { recheck = false } = {}) {
      const kept: (CapacityToKeep & { account: Account })[] = [];
      function undo(): void {
        for (const { account, pod, amounts } of kept) {
          chargeKept(account, amounts, -1);
          account.keptFor.delete(pod);
        }
      }
      for (const each of all) {
        const { node, pod, amounts } = each;
        const account = accountOf(node);
        if (account?.keptFor.has(pod) && !recheck) continue;
        if (account && !account.keptFor.has(pod)) {
          chargeKept(account, amounts, 1);
          account.keptFor.add(pod);
          kept.push({ ...each, account });
        }
        const short = [...amounts].find(
          ([resource, amount]) => amount > 0 && (account?.free.get(resource) ?? 0) < 0,
        )?.[0];
        if (account && short === undefined) continue;
        undo();
        return { refusal: account ? `${node} has too little ${short} free for ${pod}` : `${node} has made no offer` };
      }
      return { undo };
    },
  };
}
