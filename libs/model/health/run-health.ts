import type { Release } from '../../../gen/berth/v1/app_pb.ts';
import type { Operation } from '../../../gen/berth/v1/operation_pb.ts';
import type { VolumeMove } from '../../../gen/berth/v1/volume_move_pb.ts';
import { degraded, failed, type Health, healthy } from './health.ts';

/** For a kind that runs once, through phases. */
export function runHealth({ status }: Release | Operation | VolumeMove): Health {
  const { phase = 'Pending', message = '' } = status ?? {};
  const failure = status && 'failure' in status ? status.failure : '';
  if (phase === 'Failed') return failed(failure || message || 'no cause was recorded');
  return failure ? degraded(failure, phase) : healthy(phase, message);
}
