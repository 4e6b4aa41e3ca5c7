import { equals } from '@bufbuild/protobuf';
import type { ClaimTemplate, InlineSource } from '../../../gen/berth/v1/pod_pb.ts';
import { type ClaimSpec, ClaimSpecSchema } from '../../../gen/berth/v1/volume_pb.ts';
import { quote } from '../../basics/text/wording.ts';
import type { Field } from '../../model/resources/field.ts';
import { INLINE_DEFAULT_SIZE } from '../../model/volumes/claims.ts';
import { FS_TYPES, PROVISIONER, PROVISIONERS } from '../../model/volumes/classes.ts';
import { admitBackupSource } from './backup-targets.ts';
import { checkLabelsAndAnnotations, checkName, checkOptionalName, nameForms } from './names.ts';
import { checkChoice, checkOptionalChoice, checkQuantity, isPresent } from './values.ts';

const ACCESS_MODES = ['ReadWriteOnce', 'ReadWriteOncePod', 'ReadOnlyMany', 'ReadWriteMany'];
export const RECLAIM_POLICIES = ['Retain', 'Delete'];
const INLINE_ATTRIBUTES = ['vgName', 'size', 'spdk'];

/** False if the size was refused. */
function checkSize({ resources }: ClaimSpec, field: Field): boolean {
  let bytes = 0;
  for (const side of ['limits', 'requests'] as const) {
    for (const [resource, text] of Object.entries(resources?.[side] ?? {})) {
      const item = field.at(side).item(resource);
      if (resource !== 'storage') item.refuse('a claim can ask only for storage');
      const amount = checkQuantity(resource, text, item);
      if (amount === undefined || resource !== 'storage') return false;
      bytes = amount || bytes;
    }
  }
  if (bytes === 0) field.at('requests').item('storage').refuseMissing('is required: a size above zero, such as 10Gi');
  return bytes > 0;
}

function admitDataSource(spec: ClaimSpec, field: Field): void {
  const given = field.at(spec.dataSource ? 'dataSource' : 'dataSourceRef');
  spec.dataSource ??= spec.dataSourceRef;
  const { dataSource, dataSourceRef } = spec;
  if (dataSource === undefined) return;
  checkChoice(dataSource.kind, given.at('kind'), ['VolumeSnapshot']);
  checkOptionalChoice(dataSource.apiGroup, given.at('apiGroup'), ['snapshot.storage.k8s.io']);
  checkName(dataSource.name, given.at('name'), nameForms.subdomain);
  if (dataSourceRef && (dataSourceRef.name !== dataSource.name || dataSourceRef.kind !== dataSource.kind)) {
    field.at('dataSourceRef').refuse('must name the same snapshot as dataSource');
  }
}

/** False if the size was refused. */
export function admitClaimSpec(spec: ClaimSpec, field: Field): boolean {
  if (spec.accessModes.length === 0) spec.accessModes = ['ReadWriteOnce'];
  field.each('accessModes', spec.accessModes, (mode, item) => {
    checkChoice(mode, item, ACCESS_MODES);
    if (mode === 'ReadWriteMany') item.warn('volumes are local, so all the pods that use this one will share its node');
    if (mode === 'ReadWriteOncePod' && spec.accessModes.length > 1) item.refuse('cannot be combined with another mode');
  });
  spec.volumeMode ||= 'Filesystem';
  checkChoice(spec.volumeMode, field.at('volumeMode'), ['Filesystem', 'Block']);
  checkOptionalName(spec.storageClassName ?? '', field.at('storageClassName'), nameForms.subdomain);
  checkOptionalName(spec.volumeName, field.at('volumeName'), nameForms.subdomain);
  admitDataSource(spec, field);
  if (spec.fromBackup) admitBackupSource(spec.fromBackup, field.at('fromBackup'));
  if (spec.fromBackup && spec.dataSource)
    field.at('fromBackup').refuse('cannot be combined with dataSource: a volume starts from one or the other');
  return checkSize(spec, field.at('resources'));
}

export const sameButForSize = (spec: ClaimSpec, before: ClaimSpec): boolean =>
  equals(ClaimSpecSchema, { ...spec, resources: before.resources }, before);

export function admitClaimTemplate(template: ClaimTemplate | undefined, field: Field): boolean {
  if (!isPresent(template, field) || !isPresent(template.spec, field.at('spec'))) return false;
  if (template.metadata) checkLabelsAndAnnotations(template.metadata, field.at('metadata'));
  if (template.spec.volumeName !== '') field.at('spec.volumeName').refuse('is allowed only in a claim of its own');
  return admitClaimSpec(template.spec, field.at('spec'));
}

export function checkInlineVolume({ driver, volumeAttributes, fsType }: InlineSource, field: Field): void {
  if (!PROVISIONERS.includes(driver)) {
    field.at('driver').refuse(`must be ${PROVISIONER}, not ${quote(driver)}: Berth runs no CSI drivers`);
    return;
  }
  const attributes = field.at('volumeAttributes');
  const { vgName, size = INLINE_DEFAULT_SIZE } = volumeAttributes;
  if (!vgName) attributes.item('vgName').refuseMissing('is required: the volume group to use');
  if (checkQuantity('storage', size, attributes.item('size')) === 0)
    attributes.item('size').refuse('must be above zero');
  checkOptionalChoice(fsType, field.at('fsType'), FS_TYPES);
  for (const key of Object.keys(volumeAttributes)) {
    if (!INLINE_ATTRIBUTES.includes(key)) attributes.item(key).warn('is ignored: only vgName, size and spdk are read');
  }
}
