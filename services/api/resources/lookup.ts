import { StoredPodSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import type { ResourceName } from '../../../gen/berth/v1/resource_service_pb.ts';
import { fromBinary } from '../../../libs/basics/codec/codec.ts';
import {
  bindingKey,
  PODS,
  type PodRecord,
  statusKey,
  templateKey,
  wholePod,
} from '../../../libs/model/pods/pod-record.ts';
import { assemblePods } from '../../../libs/model/pods/pod-table.ts';
import {
  type AnyObject,
  DEFAULT_NAMESPACE,
  type Kind,
  kinds,
  requireKind,
} from '../../../libs/model/resources/kinds.ts';
import { keyOf, splitKey } from '../../../libs/model/resources/metadata.ts';
import type { FeedEntry } from '../../../libs/transport/feed/feed-source.ts';
import { decodeObject } from '../../../libs/transport/store/objects.ts';
import type { Store } from '../../../libs/transport/store/store.ts';

export interface Located {
  readonly kind: Kind;
  readonly key: string;
}

export interface Found {
  readonly object: AnyObject;
  /** Set for a pod. */
  readonly pod?: PodRecord;
}

export function locate(kind: Kind, { namespace, name }: { namespace: string; name: string }): Located {
  return { kind, key: keyOf({ namespace: kind.namespaced ? namespace || DEFAULT_NAMESPACE : '', name }) };
}

export function locateName(name: ResourceName | undefined): Located {
  return locate(requireKind(name?.kind ?? ''), name ?? { namespace: '', name: '' });
}

export function describeLocated({ kind, key }: Located): string {
  const { namespace, name } = splitKey(key);
  return `${kind.name} ${JSON.stringify(name)}${namespace && ` in namespace ${namespace}`}`;
}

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

/** One answer for each object asked for, in order. */
export async function lookUp(store: Store, wanted: readonly Located[]): Promise<(Found | undefined)[]> {
  const others = wanted.filter(({ kind }) => kind !== kinds.Pod);
  const [pods, entries] = await Promise.all([
    readPods(
      store,
      wanted.flatMap(({ kind, key }) => (kind === kinds.Pod ? [key] : [])),
    ),
    store.get(others.map(({ kind, key }) => ({ collection: kind.collection, key }))),
  ]);
  let next = 0;
  return wanted.map(({ kind, key }) => {
    const pod = kind === kinds.Pod ? pods.get(key) : undefined;
    if (kind === kinds.Pod) return pod && { object: wholePod(pod), pod };
    const entry = entries[next++];
    return entry && { object: decodeObject(kind, entry) };
  });
}

export { listAll } from '../../../libs/model/resources/list-all.ts';
