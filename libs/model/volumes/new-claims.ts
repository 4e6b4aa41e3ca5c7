import { create } from '@bufbuild/protobuf';
import type { ObjectMeta } from '../../../gen/berth/v1/meta_pb.ts';
import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import {
  type PersistentVolumeClaim,
  PersistentVolumeClaimSchema,
  type StorageClass,
  StorageClassSchema,
} from '../../../gen/berth/v1/volume_pb.ts';
import type { StatefulSet } from '../../../gen/berth/v1/workload_pb.ts';
import { metaOf, newMetadata } from '../resources/metadata.ts';
import { claimNameOf, isFromSetTemplate } from './claims.ts';
import { DEFAULT_CLASS_ANNOTATION, PROVISIONER } from './classes.ts';

/** The class that a cluster has until it is given another default. */
export function builtInClass(): StorageClass {
  return create(StorageClassSchema, {
    metadata: newMetadata({ name: 'berth-directory', annotations: { [DEFAULT_CLASS_ANNOTATION]: 'true' } }),
    provisioner: PROVISIONER,
    parameters: { volumeType: 'Directory' },
    reclaimPolicy: 'Retain',
    volumeBindingMode: 'WaitForFirstConsumer',
    allowVolumeExpansion: true,
  });
}

/**
 * The claims that a pod's templates call for and that do not exist yet. The pod owns the claim of an ephemeral volume.
 * A claim from a StatefulSet's template has no owner, so it outlives the pod and the set.
 */
export function missingClaims(
  pod: Pick<ObjectMeta, 'namespace' | 'name' | 'uid'>,
  { spec, set, exists }: { spec: PodSpec; set: StatefulSet | undefined; exists(key: string): boolean },
): PersistentVolumeClaim[] {
  const { namespace, name: podName, uid } = pod;
  return spec.volumes.flatMap((volume) => {
    const name = claimNameOf(podName, volume);
    const fromSet = isFromSetTemplate(volume) ? set?.spec : undefined;
    const template =
      volume.ephemeral?.volumeClaimTemplate ??
      fromSet?.volumeClaimTemplates.find((each) => metaOf(each).name === volume.name);
    if (template === undefined || exists(`${namespace}/${name}`)) return [];
    const { labels, annotations } = metaOf(template);
    const metadata = newMetadata({
      namespace,
      name,
      labels: { ...labels, ...fromSet?.selector?.matchLabels },
      annotations,
      ownerReferences: fromSet ? [] : [{ apiVersion: 'v1', kind: 'Pod', name: podName, uid, controller: true }],
    });
    return [create(PersistentVolumeClaimSchema, { metadata, spec: template.spec, status: { phase: 'Pending' } })];
  });
}
