import type { StorageClass } from '../../../../gen/berth/v1/volume_pb.ts';
import { quote, suggestion } from '../../../basics/text/wording.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { metaOf } from '../../../model/resources/metadata.ts';
import type { VolumeType } from '../../../model/volumes/classes.ts';
import {
  DEFAULT_CLASS_ANNOTATION,
  FS_TYPE_PARAMETER,
  FS_TYPES,
  isShared,
  MEDIA_TYPES,
  PROVISIONER,
  PROVISIONERS,
  VOLUME_TYPES,
  volumeTypeOf,
} from '../../../model/volumes/classes.ts';
import { RECLAIM_POLICIES } from '../../admission/claims.ts';
import { checkReplicationParameters } from '../../admission/copies.ts';
import { checkChoice, checkNoNul, checkOptionalChoice } from '../../admission/values.ts';
import { defineKind, TENANTS_READ } from '../definition.ts';

/** The volume types that read each parameter. */
const PARAMETERS = new Map<string, readonly VolumeType[]>([
  ['volumeType', VOLUME_TYPES],
  ['spdk', VOLUME_TYPES],
  ['vgName', ['LVM']],
  ['directory', ['Directory']],
  ['mediaType', ['MountPoint', 'Device']],
  ['copies', VOLUME_TYPES],
  ['copyInterval', ['Directory']],
  ['failover', ['Directory']],
  ['failoverLease', ['Directory']],
  ['maxCopyAge', ['Directory']],
  [FS_TYPE_PARAMETER, ['LVM', 'Directory', 'Device']],
]);

function checkParameters(storageClass: StorageClass, field: Field, isStored: boolean): void {
  const { parameters } = storageClass;
  const type = volumeTypeOf(storageClass);
  if (type === undefined) {
    checkChoice(parameters.volumeType ?? '', field.item('volumeType'), VOLUME_TYPES);
    return;
  }
  if (!isShared(type)) checkChoice(parameters.mediaType ?? '', field.item('mediaType'), MEDIA_TYPES);
  checkOptionalChoice(parameters[FS_TYPE_PARAMETER] ?? '', field.item(FS_TYPE_PARAMETER), FS_TYPES);
  checkReplicationParameters(storageClass, field, { type, isStored });
  for (const key of Object.keys(parameters)) {
    const readers = PARAMETERS.get(key);
    if (readers === undefined)
      field.item(key).warn(`is ignored: no such parameter${suggestion(key, PARAMETERS.keys())}`);
    else if (!readers.includes(type)) field.item(key).warn(`is ignored for ${type} volumes`);
  }
}

function admitStorageClass(object: StorageClass, root: Field, existing: StorageClass | undefined): void {
  object.reclaimPolicy ||= 'Retain';
  object.volumeBindingMode ||= 'WaitForFirstConsumer';
  checkChoice(object.reclaimPolicy, root.at('reclaimPolicy'), RECLAIM_POLICIES);
  checkChoice(object.volumeBindingMode, root.at('volumeBindingMode'), ['WaitForFirstConsumer', 'Immediate']);
  root.each('mountOptions', object.mountOptions, checkNoNul);
  const provisioner = root.at('provisioner');
  if (object.provisioner === '') provisioner.refuseMissing(`is required: ${PROVISIONER}`);
  else if (PROVISIONERS.includes(object.provisioner))
    checkParameters(object, root.at('parameters'), existing !== undefined);
  else
    provisioner.warn(
      `Berth cannot make volumes for ${quote(object.provisioner)}, so its claims will wait; use ${PROVISIONER}`,
    );
}

export const storageClassDefinition = defineKind(kinds.StorageClass, {
  admit: admitStorageClass,
  immutable: ['provisioner', 'parameters'],
  roles: TENANTS_READ,
  columns: {
    PROVISIONER: ({ provisioner }) => provisioner,
    TYPE: volumeTypeOf,
    'RECLAIM POLICY': ({ reclaimPolicy }) => reclaimPolicy,
    EXPANDABLE: ({ allowVolumeExpansion }) => String(allowVolumeExpansion),
    DEFAULT: (each) => String(metaOf(each).annotations[DEFAULT_CLASS_ANNOTATION] === 'true'),
  },
});
