import { create, equals, type Message } from '@bufbuild/protobuf';
import { type StoredPod, StoredPodSchema } from '../../../../gen/berth/internal/v1/stored_pb.ts';
import { ObjectMetaSchema } from '../../../../gen/berth/v1/meta_pb.ts';
import { type Pod, PodSpecSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { ApplyOutcome } from '../../../../gen/berth/v1/resource_service_pb.ts';
import { checkBinding, putPod } from '../../../../libs/model/pods/pod-operations.ts';
import type { PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import { type AnyObject, kindOf, kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf, newMetadata, own } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import type { Labels } from '../../../../libs/model/resources/selectors.ts';
import { withClaimNames } from '../../../../libs/model/volumes/claims.ts';
import { firstStatus } from '../../../../libs/transport/commands/phases.ts';
import type { Transaction } from '../../../../libs/transport/store/operations.ts';
import type { Found } from '../lookup.ts';

/** What applying one admitted object comes to. */
export interface Change {
  readonly outcome: ApplyOutcome;
  readonly generation: number;
  readonly writes: Transaction;
  /** In place of writes, for a bound pod whose spec changes: only pod-source may say that its node has room. */
  readonly resize?: { readonly pod: StoredPod; readonly ifRevision: bigint };
}

type WithStatus = AnyObject & { status?: Message };

/** Takes from the stored object what only Berth writes. */
function merge(incoming: AnyObject, existing: WithStatus | undefined): WithStatus {
  const { name, namespace, labels, annotations, ownerReferences } = metaOf(incoming);
  if (existing === undefined) {
    return {
      ...incoming,
      status: undefined,
      metadata: newMetadata({ name, namespace, labels, annotations, ownerReferences }),
    };
  }
  const stored = metaOf(existing);
  // A manifest rarely repeats who owns an object, and leaving that out must not orphan it.
  const owners = ownerReferences.length > 0 ? ownerReferences : stored.ownerReferences;
  return {
    ...incoming,
    status: existing.status,
    metadata: { ...stored, labels, annotations, ownerReferences: owners },
  };
}

function without(map: Labels, inherited: Labels | undefined): Labels {
  return inherited
    ? Object.fromEntries(Object.entries(map).filter(([key, value]) => own(inherited, key) !== value))
    : map;
}

function podWrites(pod: Pod, record: PodRecord | undefined): Pick<Change, 'writes' | 'resize'> {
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

export function planChange(incoming: AnyObject, found: Found | undefined, sender: string): Change {
  const kind = kindOf(incoming);
  const existing = found?.object;
  const object = merge(incoming, existing);
  if (!existing && kind === kinds.Operation) object.status = firstStatus(sender);
  const metadata = metaOf(object);
  if (existing) {
    const sameContent = equals(kind.schema, { ...object, metadata: existing.metadata } as AnyObject, existing);
    if (sameContent && equals(ObjectMetaSchema, metadata, metaOf(existing))) {
      return { outcome: ApplyOutcome.UNCHANGED, generation: metadata.generation, writes: [] };
    }
    if (!sameContent) metadata.generation++;
  }
  return {
    outcome: existing ? ApplyOutcome.CONFIGURED : ApplyOutcome.CREATED,
    generation: metadata.generation,
    ...(kind === kinds.Pod ? podWrites(object as Pod, found?.pod) : { writes: [putObject(object)] }),
  };
}
