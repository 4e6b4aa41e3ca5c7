import { useMemo } from 'preact/hooks';
import type { Node } from '../../gen/berth/v1/cluster_pb.ts';
import { ClusterService, type NodeOffer } from '../../gen/berth/v1/cluster_service_pb.ts';
import { DiskLedger } from '../../libs/decisions/placement/disks/ledger.ts';
import type { StorageObject } from '../../libs/decisions/placement/disks/storage-index.ts';
import { nodeHealth } from '../../libs/model/health/fleet-health.ts';
import type { Health } from '../../libs/model/health/health.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { describeBytes, parseAmount } from '../../libs/model/resources/quantity.ts';
import { usePoll } from '../client/use-poll.ts';
import type { Loaded } from '../client/use-stream.ts';
import { joined, useWatch } from '../client/use-watch.ts';
import { compareNames, formatNumber, sumOf } from '../format.ts';

export const METRICS = ['CPU', 'Memory', 'Disk'] as const;
export type Metric = (typeof METRICS)[number];

/** Reserved capacity, not measured usage: reservations decide whether another pod fits. */
export interface Load {
  readonly used: number;
  readonly total: number;
}

/** A node with what the scheduler and the disk ledger know of it. A load is undefined until the node has offered. */
export interface FleetMachine extends Readonly<Record<Metric | 'pods', Load | undefined>> {
  readonly node: Node;
  readonly name: string;
  readonly health: Health;
}

export const shareOf = (load: Load | undefined): number => (load?.total ? Math.min(1, load.used / load.total) : 0);

/** Of the machines whose load is known, if any is. */
export function totalOf(machines: readonly FleetMachine[], metric: Metric | 'pods'): Load | undefined {
  const known = machines.flatMap((each) => each[metric] ?? []);
  if (known.length === 0) return undefined;
  return { used: sumOf(known, ({ used }) => used), total: sumOf(known, ({ total }) => total) };
}

export function describeLoad(metric: Metric, load: Load | undefined): string {
  if (load === undefined) return 'Unknown';
  const { used, total } = load;
  if (total === 0) return 'None offered';
  if (metric === 'CPU') return `${formatNumber(used / 1000)} of ${formatNumber(total / 1000)} cores`;
  return `${describeBytes(used)} of ${describeBytes(total)}`;
}

function ledgerOf(objects: readonly StorageObject[]): DiskLedger {
  const ledger = new DiskLedger();
  for (const object of objects) ledger.set(object);
  return ledger;
}

function machinesOf(nodes: readonly Node[], offers: readonly NodeOffer[], ledger: DiskLedger): FleetMachine[] {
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
    const disk = { used: sumOf(pools, ({ used }) => used), total: sumOf(pools, ({ bytes }) => bytes) };
    function load(resource: string): Load {
      const total = amountOf(resource, offer?.allocatable[resource]);
      return { total, used: total - amountOf(resource, offer?.free[resource]) };
    }
    return {
      node,
      name,
      health: nodeHealth(node),
      CPU: offer && load('cpu'),
      Memory: offer && load('memory'),
      Disk: offer || pools.length > 0 ? disk : undefined,
      pods: offer && { used: offer.pods, total: amountOf('pods', offer.allocatable.pods) },
    };
  });
}

const byName = (a: Node, b: Node): number => compareNames(metaOf(a).name, metaOf(b).name);

/** Every node, or the one that is named. They are shown even while the scheduler cannot say how full they are. */
export function useMachines(name = '') {
  const nodes = useWatch(kinds.Node, { name });
  const inventories = useWatch(kinds.NodeLocalStorage, { name });
  const volumes = useWatch(kinds.PersistentVolume);
  const snapshots = useWatch(kinds.VolumeSnapshot);
  const offers = usePoll(ClusterService.method.listOffers, {});

  const ledger = useMemo(() => {
    const { value } = joined<StorageObject>([inventories, volumes, snapshots]);
    return value && ledgerOf(value);
  }, [inventories.value, volumes.value, snapshots.value]);
  const sorted = useMemo(() => nodes.value?.toSorted(byName), [nodes.value]);
  const value = useMemo(
    () => sorted && ledger && machinesOf(sorted, offers.value?.offers ?? [], ledger),
    [sorted, offers.value, ledger],
  );
  const machines: Loaded<FleetMachine[]> = {
    value,
    error: joined<unknown>([nodes, inventories, volumes, snapshots]).error,
  };
  return { machines, ledger, inventories, volumes, hasOffers: offers.value !== undefined };
}
