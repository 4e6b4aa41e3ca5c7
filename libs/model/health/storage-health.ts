import type {
  NodeLocalStorage,
  PersistentVolume,
  PersistentVolumeClaim,
  VolumeSnapshot,
} from '../../../gen/berth/v1/volume_pb.ts';
import { findCondition } from '../resources/metadata.ts';
import { faultyDisksOf } from '../volumes/disk-faults.ts';
import { displayPhase } from '../volumes/volume-state.ts';
import { degraded, failed, fromCondition, HEALTHY, type Health, healthy, UNOBSERVED, unknown } from './health.ts';

/** The reason of a claim that waits only because no pod uses it. */
export const NO_CONSUMER = 'WaitForFirstConsumer';

/** For a DataState's state. Undefined if that is no fault. */
function dataFault(state: string, message: string): Health | undefined {
  if (state === 'Unknown') return unknown(message);
  return ['Missing', 'Failed', 'Lost'].includes(state) ? failed(message || 'its node gave no cause', state) : undefined;
}

export function volumeHealth(volume: PersistentVolume): Health {
  const { state = 'Preparing', message = '' } = volume.status?.data ?? {};
  return dataFault(state, message) ?? healthy(state === 'Preparing' ? state : displayPhase(volume), message);
}

export function claimHealth(claim: PersistentVolumeClaim): Health {
  const { status } = claim;
  if (status === undefined) return UNOBSERVED;
  const ofData = findCondition(status.conditions, HEALTHY);
  if (ofData) return fromCondition(ofData);
  const word = displayPhase(claim);
  const [{ type = '', reason = '', message = '' } = {}] = status.conditions;
  if (status.phase === 'Lost') return failed(message, word);
  if (type === 'Resizing') return message ? degraded(`it has not grown: ${message}`, word) : healthy('Resizing');
  if (type === 'Provisioning' && reason !== NO_CONSUMER) return degraded(message, word);
  return healthy(word, message || (word === 'Pending' ? 'its volume is being placed and made' : ''));
}

export function snapshotHealth({ metadata, status }: VolumeSnapshot): Health {
  if (status?.error) return dataFault(status.error.reason, status.error.message) ?? failed(status.error.message);
  if (metadata?.deletionTimestamp) return healthy('Terminating');
  return healthy(status?.readyToUse ? 'Ready' : 'Pending');
}

export function disksHealth(disks: NodeLocalStorage): Health {
  const faults = faultyDisksOf(disks).map(({ name, message }) => `${name}: ${message}`);
  return faults.length > 0 ? degraded(faults.join('; ')) : healthy('Ready');
}
