import { type VolumeMove, VolumeMoveSpecSchema } from '../../../gen/berth/v1/volume_move_pb.ts';
import { messageOf } from '../../basics/errors/berth-error.ts';
import type { Field } from '../../model/resources/field.ts';
import { parseQuantity } from '../../model/resources/quantity.ts';
import { checkName, nameForms } from './names.ts';
import { checkUnchanged, isPresent } from './values.ts';

export function admitVolumeMove({ spec }: VolumeMove, root: Field, existing?: VolumeMove): void {
  const field = root.at('spec');
  if (!isPresent(spec, field)) return;
  checkName(spec.volumeName, field.at('volumeName'), nameForms.subdomain);
  if (spec.node !== '') checkName(spec.node, field.at('node'), nameForms.subdomain);
  try {
    if (spec.bandwidth !== '' && parseQuantity(spec.bandwidth) <= 0) field.at('bandwidth').refuse('must be above 0');
  } catch (error) {
    field.at('bandwidth').refuse(messageOf(error));
  }
  if (spec.maxPauseSeconds < 0) field.at('maxPauseSeconds').refuse('must be above 0');
  if (existing?.spec?.cancel && !spec.cancel) field.at('cancel').refuse('cannot be taken back; start another move');
  checkUnchanged(VolumeMoveSpecSchema, [spec, existing?.spec && { ...existing.spec, cancel: spec.cancel }], field);
}
