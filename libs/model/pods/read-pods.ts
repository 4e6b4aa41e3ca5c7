import { StoredPodSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { fromBinary } from '../../basics/codec/codec.ts';
import type { FeedEntry } from '../../transport/feed/feed-source.ts';
import type { Store } from '../../transport/store/store.ts';
import { splitKey } from '../resources/metadata.ts';
import type { PodRecord } from './pod-record.ts';
import { bindingKey, PODS, statusKey, templateKey } from './pod-record.ts';
import { assemblePods } from './pod-table.ts';

/** Reads pods straight from the store. The first read finds which exist; the second takes each one's records together. */
export async function readPods(store: Store, keys: readonly string[]): Promise<Map<string, PodRecord>> {
  const read = async (wanted: Iterable<string>): Promise<FeedEntry[]> =>
    (await store.get([...wanted].map((key) => ({ collection: PODS, key })))).filter((entry) => entry !== undefined);
  const records = new Set<string>();
  // A "#" would name one of a pod's other records.
  for (const { key, value } of await read(keys.filter((key) => !key.includes('#')))) {
    const { template } = fromBinary(StoredPodSchema, value);
    if (template !== '') records.add(templateKey(splitKey(key).namespace, template));
    records.add(key).add(bindingKey(key)).add(statusKey(key));
  }
  return new Map(assemblePods(await read(records)).map((pod) => [pod.key, pod]));
}
