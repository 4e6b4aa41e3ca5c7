import { equals } from '@bufbuild/protobuf';
import { type VolumeMove, type VolumeMoveSpec, VolumeMoveSpecSchema } from '../../../../gen/berth/v1/volume_move_pb.ts';
import { BerthError, messageOf } from '../../../basics/errors/berth-error.ts';
import { runHealth } from '../../../model/health/run-health.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { metaOf } from '../../../model/resources/metadata.ts';
import { removeObject } from '../../../model/resources/object-operations.ts';
import { parseQuantity } from '../../../model/resources/quantity.ts';
import { describeMove } from '../../../model/volumes/move-progress.ts';
import { isMoveOver } from '../../../model/volumes/moves.ts';
import { checkName, nameForms } from '../../admission/names.ts';
import { IMMUTABLE } from '../../admission/values.ts';
import { defineKind } from '../definition.ts';

function admitVolumeMove(spec: VolumeMoveSpec, field: Field, existing?: VolumeMove): void {
  checkName(spec.volumeName, field.at('volumeName'), nameForms.subdomain);
  if (spec.node !== '') checkName(spec.node, field.at('node'), nameForms.subdomain);
  try {
    if (spec.bandwidth !== '' && parseQuantity(spec.bandwidth) <= 0) field.at('bandwidth').refuse('must be above 0');
  } catch (error) {
    field.at('bandwidth').refuse(messageOf(error));
  }
  if (spec.maxPauseSeconds < 0) field.at('maxPauseSeconds').refuse('must be above 0');
  if (existing?.spec?.cancel && !spec.cancel) field.at('cancel').refuse('cannot be taken back; start another move');
  if (existing?.spec && !equals(VolumeMoveSpecSchema, spec, { ...existing.spec, cancel: spec.cancel }))
    field.refuse(IMMUTABLE);
}

export const volumeMoveDefinition = defineKind(kinds.VolumeMove, {
  admitSpec: admitVolumeMove,
  // Only its move can unseal a volume and free its second copy, so not even force removes one that is under way.
  delete({ object }) {
    if (!object.status?.source || isMoveOver(object)) return [removeObject(object)];
    throw new BerthError('FailedPrecondition', `the move ${metaOf(object).name} is under way; cancel it first`);
  },
  health: runHealth,
  columns: {
    VOLUME: ({ spec }) => spec?.volumeName,
    FROM: ({ status }) => status?.source,
    STATUS: ({ status }) => status?.phase ?? 'Pending',
    PROGRESS: describeMove,
  },
  columnsShowHealth: true,
});
