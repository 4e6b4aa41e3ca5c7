import { create, type MessageInitShape } from '@bufbuild/protobuf';
import { StoredPodSchema } from '../../gen/berth/internal/v1/stored_pb.ts';
import type { PodSpecSchema } from '../../gen/berth/v1/pod_pb.ts';
import { putPod } from '../../libs/model/pods/pod-operations.ts';
import type { PodRecord } from '../../libs/model/pods/pod-record.ts';
import { assemblePods } from '../../libs/model/pods/pod-table.ts';

export interface PodSketch {
  readonly namespace?: string;
  readonly uid?: string;
  readonly annotations?: Record<string, string>;
  /** Whether a workload controls it. */
  readonly owned?: boolean;
  readonly cpu?: string;
  readonly spec?: MessageInitShape<typeof PodSpecSchema>;
}

/** Its uid is its name unless told otherwise. */
export function storedPod(
  name: string,
  { namespace = 'default', uid = name, annotations, owned, cpu = '1', spec }: PodSketch = {},
) {
  const containers = [{ name: 'main', command: ['true'], resources: { requests: { cpu } } }];
  return create(StoredPodSchema, {
    metadata: { name, namespace, uid, annotations, ownerReferences: owned ? [{ uid: 'owner', controller: true }] : [] },
    spec: { containers, ...spec } as PodSketch['spec'],
  });
}

export function podRecord(name: string, sketch: PodSketch = {}, revision = 1n): PodRecord {
  const { key, value } = putPod(storedPod(name, sketch), 0n);
  return assemblePods([{ key, value, revision, deleted: false }])[0] as PodRecord;
}
