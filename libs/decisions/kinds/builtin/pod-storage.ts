// A pod is stored as several records, which libs/model/pods/pod-record.ts describes.

import assert from 'node:assert';
import { create, equals } from '@bufbuild/protobuf';
import { StoredPodSchema } from '../../../../gen/berth/internal/v1/stored_pb.ts';
import { type Pod, PodSpecSchema, PodStatusSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { checkBinding, checkPodVersion, putPod, putStatus } from '../../../model/pods/pod-operations.ts';
import { isOwnRecordUnchangedSince, PODS, type PodRecord, wholePod } from '../../../model/pods/pod-record.ts';
import { assemblePods } from '../../../model/pods/pod-table.ts';
import { readPods } from '../../../model/pods/read-pods.ts';
import { afterClientWrite } from '../../../model/pods/readiness-gates.ts';
import { metaOf, own } from '../../../model/resources/metadata.ts';
import type { Labels } from '../../../model/resources/selectors.ts';
import { withClaimNames } from '../../../model/volumes/claims.ts';
import type { FeedEntry } from '../../../transport/feed/feed-source.ts';
import { pagesOf } from '../../../transport/store/pages.ts';
import type { KindStorage, ObjectWrites, Stored } from '../kind-storage.ts';

export const recordOf = ({ pod }: Stored): PodRecord => pod ?? assert.fail('a stored pod has its records');

function without(map: Labels, inherited: Labels | undefined): Labels {
  return inherited
    ? Object.fromEntries(Object.entries(map).filter(([key, value]) => own(inherited, key) !== value))
    : map;
}

function podWrites(pod: Pod, record: PodRecord | undefined): ObjectWrites {
  if (record === undefined)
    return { writes: [putPod(create(StoredPodSchema, { metadata: pod.metadata, spec: pod.spec }), 0n)] };
  const inherited = record.template?.stored.template?.metadata;
  const { labels, annotations } = metaOf(pod);
  const metadata = {
    ...metaOf(pod),
    resourceVersion: '',
    labels: without(labels, inherited?.labels),
    annotations: without(annotations, inherited?.annotations),
  };
  // The API shows the bound node in the spec, but it is stored in the binding.
  const spec = pod.spec && { ...pod.spec, nodeName: record.spec.nodeName };
  const ifRevision = record.entry.revision;
  const shown = { ...record.spec, volumes: withClaimNames(record.metadata.name, record.spec.volumes) };
  if (!spec || equals(PodSpecSchema, spec, shown))
    return { writes: [putPod({ ...record.stored, metadata }, ifRevision)] };
  const stored = { ...record.stored, metadata, spec };
  if (record.node === '') return { writes: [checkBinding(record), putPod(stored, ifRevision)] };
  return { writes: [], resize: { pod: stored, ifRevision } };
}

export const podStorage: KindStorage<Pod> = {
  async read(store, keys) {
    const pods = await readPods(store, keys);
    return keys.map((key) => pods.get(key)).map((pod) => pod && { object: wholePod(pod), pod });
  },
  async list(store, prefix) {
    const found: FeedEntry[] = [];
    for await (const entries of pagesOf(store, { collection: PODS, prefix, limit: 5_000 })) found.push(...entries);
    return assemblePods(found).map(wholePod);
  },
  write: (pod, stored) => podWrites(pod, stored?.pod),
  writeStatus: ({ status = create(PodStatusSchema) }, stored) => [
    ...checkPodVersion(recordOf(stored)),
    putStatus(recordOf(stored), afterClientWrite(recordOf(stored), status)),
  ],
  checkVersion: (stored) => checkPodVersion(recordOf(stored)),
  isUnchangedSince: (stored, resourceVersion) => isOwnRecordUnchangedSince(recordOf(stored), resourceVersion),
};
