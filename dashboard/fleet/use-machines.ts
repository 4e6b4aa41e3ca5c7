import { useMemo } from 'preact/hooks';
import type { Node } from '../../gen/berth/v1/cluster_pb.ts';
import { ClusterService } from '../../gen/berth/v1/cluster_service_pb.ts';
import type { StorageObject } from '../../libs/decisions/placement/disks/storage-index.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { usePoll } from '../client/use-poll.ts';
import type { Loaded } from '../client/use-stream.ts';
import { joined, useWatch } from '../client/use-watch.ts';
import { compareNames } from '../format.ts';
import { type FleetMachine, ledgerOf, machinesOf } from './machines.ts';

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
