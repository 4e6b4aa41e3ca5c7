import { equals } from '@bufbuild/protobuf';
import {
  type PersistentVolume,
  type StorageClass,
  StorageClassSchema,
  type VolumeSnapshot,
  VolumeSnapshotSpecSchema,
  VolumeSpecSchema,
} from '../../../gen/berth/v1/volume_pb.ts';
import { quote, suggestion } from '../../basics/text/wording.ts';
import type { Field } from '../../model/resources/field.ts';
import {
  FS_TYPE_PARAMETER,
  FS_TYPES,
  isShared,
  MEDIA_TYPES,
  PROVISIONER,
  PROVISIONERS,
  VOLUME_TYPES,
  type VolumeType,
  volumeTypeOf,
} from '../../model/volumes/classes.ts';
import { checkName, nameForms } from './names.ts';
import {
  checkChoice,
  checkNoNul,
  checkOptionalChoice,
  checkResourceList,
  checkUnchanged,
  IMMUTABLE,
  isPresent,
} from './values.ts';

const RECLAIM_POLICIES = ['Retain', 'Delete'];
/** The volume types that read each parameter. */
const PARAMETERS = new Map<string, readonly VolumeType[]>([
  ['volumeType', VOLUME_TYPES],
  ['spdk', VOLUME_TYPES],
  ['vgName', ['LVM']],
  ['directory', ['Directory']],
  ['mediaType', ['MountPoint', 'Device']],
  [FS_TYPE_PARAMETER, ['LVM', 'Directory', 'Device']],
]);

function checkParameters(storageClass: StorageClass, field: Field): void {
  const { parameters } = storageClass;
  const type = volumeTypeOf(storageClass);
  if (type === undefined) {
    checkChoice(parameters.volumeType ?? '', field.item('volumeType'), VOLUME_TYPES);
    return;
  }
  if (!isShared(type)) checkChoice(parameters.mediaType ?? '', field.item('mediaType'), MEDIA_TYPES);
  checkOptionalChoice(parameters[FS_TYPE_PARAMETER] ?? '', field.item(FS_TYPE_PARAMETER), FS_TYPES);
  for (const key of Object.keys(parameters)) {
    const readers = PARAMETERS.get(key);
    if (readers === undefined)
      field.item(key).warn(`is ignored: no such parameter${suggestion(key, PARAMETERS.keys())}`);
    else if (!readers.includes(type)) field.item(key).warn(`is ignored for ${type} volumes`);
  }
}

export function admitStorageClass(object: StorageClass, root: Field, existing: StorageClass | undefined): void {
  object.reclaimPolicy ||= 'Retain';
  object.volumeBindingMode ||= 'WaitForFirstConsumer';
  checkChoice(object.reclaimPolicy, root.at('reclaimPolicy'), RECLAIM_POLICIES);
  checkChoice(object.volumeBindingMode, root.at('volumeBindingMode'), ['WaitForFirstConsumer', 'Immediate']);
  root.each('mountOptions', object.mountOptions, checkNoNul);
  const provisioner = root.at('provisioner');
  if (object.provisioner === '') provisioner.refuse(`is required: ${PROVISIONER}`);
  else if (PROVISIONERS.includes(object.provisioner)) checkParameters(object, root.at('parameters'));
  else
    provisioner.warn(
      `Berth cannot make volumes for ${quote(object.provisioner)}, so its claims will wait; use ${PROVISIONER}`,
    );
  if (existing === undefined) return;
  if (object.provisioner !== existing.provisioner) provisioner.refuse(IMMUTABLE);
  if (!equals(StorageClassSchema, { ...existing, parameters: object.parameters }, existing))
    root.at('parameters').refuse(IMMUTABLE);
}

export function admitPersistentVolume({ spec }: PersistentVolume, root: Field, existing?: PersistentVolume): void {
  const field = root.at('spec');
  if (!isPresent(spec, field)) return;
  spec.persistentVolumeReclaimPolicy ||= 'Retain';
  checkChoice(spec.persistentVolumeReclaimPolicy, field.at('persistentVolumeReclaimPolicy'), RECLAIM_POLICIES);
  checkResourceList(spec.capacity, field.at('capacity'));
  const before = existing?.spec;
  if (before === undefined) return;
  const mayLoseClaim = existing?.status?.phase === 'Released' && spec.claimRef === undefined;
  const { persistentVolumeReclaimPolicy } = spec;
  const allowed = { ...before, persistentVolumeReclaimPolicy, claimRef: mayLoseClaim ? undefined : before.claimRef };
  if (!equals(VolumeSpecSchema, spec, allowed)) {
    field.refuse('cannot be changed, except for persistentVolumeReclaimPolicy, and removing claimRef once Released');
  }
}

export function admitVolumeSnapshot({ spec }: VolumeSnapshot, root: Field, existing?: VolumeSnapshot): void {
  const field = root.at('spec');
  if (!isPresent(spec, field) || !isPresent(spec.source, field.at('source'))) return;
  checkName(spec.source.persistentVolumeClaimName, field.at('source.persistentVolumeClaimName'), nameForms.subdomain);
  if (spec.volumeSnapshotClassName !== '')
    field.at('volumeSnapshotClassName').warn('is ignored: there are no snapshot classes');
  checkUnchanged(VolumeSnapshotSpecSchema, [spec, existing?.spec], field);
}
