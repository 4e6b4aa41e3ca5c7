import type { Network } from '../../../gen/berth/v1/pod_network_pb.ts';
import { degraded, type Health, healthy } from './health.ts';

/** Of the cluster's setting. Each node reports on its own links and rules. */
export function networkHealth({ spec, status }: Network): Health {
  if (spec?.mode === 'Checking') {
    return degraded('new pods get host ports until "berth network enable" has finished', 'Checking');
  }
  if (spec?.mode !== 'Enabled') return healthy('Disabled', 'new pods get host ports');
  return healthy('Enabled', status?.offered ? '' : 'no machine has offered it yet, so pods get host ports');
}
