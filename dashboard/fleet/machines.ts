import type { Node } from '../../gen/berth/v1/cluster_pb.ts';
import type { NodeOffer } from '../../gen/berth/v1/cluster_service_pb.ts';
import type { StorageObject } from '../../libs/placement/disks/catalogue.ts';
import { DiskLedger } from '../../libs/placement/disks/ledger.ts';
import { findCondition, metaOf } from '../../libs/resources/metadata.ts';
import { describeBytes, parseAmount } from '../../libs/resources/quantity.ts';
import { formatNumber, sumOf } from '../format.ts';

export const METRICS = ['CPU', 'Memory', 'Disk'] as const;
export type Metric = (typeof METRICS)[number];

/** What is reserved, which is what decides whether more fits. */
export interface Load {
  readonly used: number;
  readonly total: number;
}

type NodeState = 'Ready' | 'Cordoned' | 'NotReady' | 'Unknown';

/** A node with what the scheduler and the disk ledger know of it. */
export interface Machine extends Readonly<Record<Metric, Load>> {
  readonly node: Node;
  readonly name: string;
  readonly state: NodeState;
  readonly pods: Load;
}

export const shareOf = ({ used, total }: Load): number => (total > 0 ? Math.min(1, used / total) : 0);

export function totalOf(machines: readonly Machine[], metric: Metric | 'pods'): Load {
  return { used: sumOf(machines, (each) => each[metric].used), total: sumOf(machines, (each) => each[metric].total) };
}

export function describeLoad(metric: Metric, { used, total }: Load): string {
  if (total === 0) return 'None offered';
  if (metric === 'CPU') return `${formatNumber(used / 1000)} of ${formatNumber(total / 1000)} cores`;
  return `${describeBytes(used)} of ${describeBytes(total)}`;
}

export function stateOf({ spec, status }: Node): NodeState {
  const ready = findCondition(status?.conditions, 'Ready')?.status;
  if (ready !== 'True') return ready === 'Unknown' ? 'Unknown' : 'NotReady';
  return spec?.unschedulable ? 'Cordoned' : 'Ready';
}

export function ledgerOf(objects: readonly StorageObject[]): DiskLedger {
  const ledger = new DiskLedger();
  for (const object of objects) ledger.set(object);
  return ledger;
}

export function machinesOf(nodes: readonly Node[], offers: readonly NodeOffer[], ledger: DiskLedger): Machine[] {
  const offerOf = new Map(offers.map((offer) => [offer.node, offer]));
  // A fleet has few distinct quantities, and reading one exactly is slow.
  const amounts = new Map<string, number>();
  function amountOf(resource: string, text = '0'): number {
    const amount = amounts.get(resource + text) ?? parseAmount(resource, text);
    amounts.set(resource + text, amount);
    return amount;
  }

  return nodes.map((node) => {
    const { name } = metaOf(node);
    const offer = offerOf.get(name);
    const { pools } = ledger.spaceOn(name);
    function load(resource: string): Load {
      const total = amountOf(resource, offer?.allocatable[resource]);
      return { total, used: total - amountOf(resource, offer?.free[resource]) };
    }
    return {
      node,
      name,
      state: stateOf(node),
      CPU: load('cpu'),
      Memory: load('memory'),
      Disk: { used: sumOf(pools, ({ used }) => used), total: sumOf(pools, ({ bytes }) => bytes) },
      pods: { used: offer?.pods ?? 0, total: amountOf('pods', offer?.allocatable.pods) },
    };
  });
}
