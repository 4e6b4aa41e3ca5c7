import { getOrAdd } from '../../../libs/basics/collections/maps.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { diskAllocationOf } from '../../../libs/decisions/placement/disks/inventory.ts';
import { freeIn } from '../../../libs/decisions/placement/disks/space.ts';
import { holderOf } from '../../../libs/decisions/placement/disks/storage-index.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import type { DiskCache } from './disk-cache.ts';

function describeNode({ ledger }: DiskCache, node: string): object {
  const { spdk, pools } = ledger.spaceOn(node);
  return {
    spdk,
    pools: pools.map((pool) => ({ ...pool, free: freeIn(pool) })),
    volumes: Array.from(ledger.storageIndex.volumesOn(node), (volume) => ({
      name: metaOf(volume).name,
      claim: holderOf(volume),
      ...diskAllocationOf(volume),
    })),
    reservations: [...ledger.reservationsOn(node)],
  };
}

/** The ledger, for people to read. */
export function describeLedger(cache: DiskCache, only: string | null): object {
  const { inventories } = cache.ledger.storageIndex;
  if (only && !inventories.has(only)) throw new BerthError('InvalidArgument', 'that node has no NodeLocalStorage');
  const names = only ? [only] : [...inventories.keys()].sort();
  return {
    heldPods: cache.holds.size(),
    nodes: Object.fromEntries(names.map((node) => [node, describeNode(cache, node)])),
  };
}

/** open-local's gauges, under its names and labels, in Prometheus' text format. */
export function formatMetrics({ ledger, pods }: DiskCache): string {
  const gauges = new Map<string, string[]>();
  function gauge(name: string, labels: Record<string, string | undefined>, value: number): void {
    const pairs = Object.entries(labels).map(
      ([label, text = '']) => `${label}="${text.replace(/["\\]/g, '\\$&').replaceAll('\n', '\\n')}"`,
    );
    getOrAdd(gauges, name, () => [`# TYPE local_${name} gauge`]).push(`local_${name}{${pairs.join()}} ${value}`);
  }

  const podsByUid = new Map(Array.from(pods.items.values(), ({ metadata }) => [metadata.uid, metadata]));
  for (const nodename of ledger.storageIndex.inventories.keys()) {
    for (const pool of ledger.spaceOn(nodename).pools) {
      const { type, name, bytes, used, media } = pool;
      if (type === 'LVM') {
        gauge('volume_group_total', { nodename, vgname: name }, bytes);
        gauge('volume_group_used', { nodename, vgname: name }, used);
      } else if (type !== 'Directory') {
        const disk = type === 'Device' ? 'device' : 'mount_point';
        gauge(`${disk}_total`, { nodename, name, type: media }, bytes);
        gauge(`${disk}_available`, { nodename, name, type: media }, freeIn(pool));
        gauge(`${disk}_bind`, { nodename, name }, Number(used > 0));
      }
    }
    const [volumes, reservations] = [ledger.storageIndex.volumesOn(nodename), [...ledger.reservationsOn(nodename)]];
    gauge('allocated_num', { nodename }, volumes.size + reservations.length);
    for (const volume of volumes) {
      const { type, pool, bytes = 0 } = diskAllocationOf(volume) ?? {};
      const { name, namespace } = volume.spec?.claimRef ?? {};
      const about = { pv_name: metaOf(volume).name, pv_type: type, status: volume.status?.phase };
      gauge('local_pv', { nodename, ...about, pvc_name: name, pvc_ns: namespace, storage_name: pool }, bytes);
    }
    for (const { id, pool, bytes } of reservations) {
      const [uid = '', volume] = id.split('/');
      const pod = podsByUid.get(uid);
      const about = { pod_name: pod?.name, pod_namespace: pod?.namespace };
      if (pod) gauge('inline_volume', { ...about, nodename, vgname: pool, volume_name: volume }, bytes);
    }
  }
  return [...gauges.values()].map((lines) => `${lines.join('\n')}\n`).join('');
}
