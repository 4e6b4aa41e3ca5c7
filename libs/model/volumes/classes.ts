import type { StorageClass } from '../../../gen/berth/v1/volume_pb.ts';
import { metaOf } from '../resources/metadata.ts';

export const PROVISIONER = 'berth/local';
/** Berth's own, and open-local's two, whose classes work unchanged. */
export const PROVISIONERS = [PROVISIONER, 'local.csi.aliyun.com', 'yodaplugin.csi.alibabacloud.com'];
export const DEFAULT_CLASS_ANNOTATION = 'storageclass.kubernetes.io/is-default-class';
export const FS_TYPE_PARAMETER = 'csi.storage.k8s.io/fstype';
export const FS_TYPES = ['ext3', 'ext4', 'xfs'];
export const MEDIA_TYPES = ['ssd', 'hdd'];

export const VOLUME_TYPES = ['LVM', 'Directory', 'MountPoint', 'Device'] as const;
export type VolumeType = (typeof VOLUME_TYPES)[number];

export function isVolumeType(text: string | undefined): text is VolumeType {
  return VOLUME_TYPES.includes(text as VolumeType);
}

/** True of the types whose pools hold many volumes. A disk of any other type is taken whole. */
export function isShared(type: string): boolean {
  return type === 'LVM' || type === 'Directory';
}

/** Undefined for a class whose volumes are not ours to place. */
export function volumeTypeOf({ provisioner, parameters }: StorageClass): VolumeType | undefined {
  const type = parameters.volumeType ?? (provisioner === PROVISIONER ? 'Directory' : undefined);
  return PROVISIONERS.includes(provisioner) && isVolumeType(type) ? type : undefined;
}

/** The newest of the classes marked as default, as in Kubernetes. */
export function defaultClassOf(classes: Iterable<StorageClass>): StorageClass | undefined {
  let chosen: StorageClass | undefined;
  for (const each of classes) {
    const { annotations, creationTimestamp, name } = metaOf(each);
    if (annotations[DEFAULT_CLASS_ANNOTATION] !== 'true') continue;
    const rival = chosen && metaOf(chosen);
    const tied = creationTimestamp === rival?.creationTimestamp;
    if (!rival || (tied ? name < rival.name : creationTimestamp > rival.creationTimestamp)) chosen = each;
  }
  return chosen;
}
