import type { MessageShape } from '@bufbuild/protobuf';
import { toBinary } from '../../../../libs/basics/codec/codec.ts';
import type { Watcher } from '../../../../libs/client/kubernetes/watcher.ts';
import { type AnyObject, type Kind, kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import type { ClusterFeeds } from './feeds.ts';
import type { VolumeResolver } from './volume-resolver.ts';
import type { ClusterWatchers } from './watchers.ts';

/** Annotations may hold anything, even a whole manifest, so only those that placement reads go on the bus. */
const KEPT_ANNOTATIONS = /^(volume\.kubernetes\.io|storageclass\.kubernetes\.io|csi\.aliyun\.com|berth)\//;

/** Publishes everything but pods. */
export function publishObjects(watchers: ClusterWatchers, feeds: ClusterFeeds, volumes: VolumeResolver): void {
  function publish(kind: Kind, key: string, object: AnyObject | undefined): void {
    const metadata = metaOf(object ?? {});
    const kept = Object.entries(metadata.annotations).filter(([name]) => KEPT_ANNOTATIONS.test(name));
    // The version is blanked, so that a change that placement does not read, such as a heartbeat, publishes nothing.
    const trimmed = { ...metadata, resourceVersion: '', annotations: Object.fromEntries(kept) };
    const message = { ...object, metadata: trimmed };
    feeds.put(kind, [[key, object && toBinary(kind.schema, message as MessageShape<Kind['schema']>)]]);
  }

  const plain: [Kind, Watcher<AnyObject>][] = [
    [kinds.Namespace, watchers.namespaces],
    [kinds.PriorityClass, watchers.priorityClasses],
    [kinds.PodDisruptionBudget, watchers.budgets],
    [kinds.StorageClass, watchers.classes],
    [kinds.PersistentVolumeClaim, watchers.claims],
    [kinds.PersistentVolume, watchers.volumes],
    [kinds.VolumeSnapshot, watchers.snapshots],
    [kinds.NodeLocalStorage, watchers.inventories],
  ];
  for (const [kind, { items, onChange }] of plain) {
    for (const [key, object] of items) publish(kind, key, object);
    onChange((key, object) => publish(kind, key, object));
  }

  const publishNode = (name: string): void => publish(kinds.Node, name, volumes.nodeWithSlots(name));
  function publishNodes(): void {
    for (const name of watchers.nodes.items.keys()) publishNode(name);
  }
  publishNodes();
  watchers.nodes.onChange(publishNode);
  watchers.attachLimits.onChange(publishNode);
  volumes.onNewLimit(publishNodes);
}
