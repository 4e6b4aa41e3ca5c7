import type {
  NodeLocalStorage,
  PersistentVolume,
  PersistentVolumeClaim,
  VolumeSnapshot,
} from '../../../gen/berth/v1/volume_pb.ts';
import { findCondition } from '../resources/metadata.ts';
import { faultyDisksOf } from '../volumes/disk-faults.ts';
import { displayPhase } from '../volumes/volume-state.ts';
import { backupsOf, describeProblem } from './backup-health.ts';
import { degraded, failed, fromCondition, HEALTHY, type Health, healthy, UNOBSERVED, unknown } from './health.ts';
import { isWhole, storedCopiesOf } from './protection.ts';

/** The reason of a claim that waits only because no pod uses it. */
export const NO_CONSUMER = 'WaitForFirstConsumer';

export const FAILOVER_COMMAND = 'berth volume failover';

/** For a DataState's state. Undefined if that is no fault. */
function dataFault(state: string, message: string): Health | undefined {
  if (state === 'Unknown') return unknown(message);
  return ['Missing', 'Failed', 'Lost'].includes(state) ? failed(message || 'its node gave no cause', state) : undefined;
}

/** Of the primary copy alone. It decides whether the volume can be used and grown. */
export function primaryHealth(volume: PersistentVolume): Health {
  const { state = 'Preparing', message = '' } = volume.status?.data ?? {};
  return dataFault(state, message) ?? healthy(state === 'Preparing' ? state : displayPhase(volume), message);
}

const withCause = (fault: string, cause: string | undefined): string => (cause ? `${fault}: ${cause}` : fault);

function replicaFaults(volume: PersistentVolume): string[] {
  const { wanted, replicas } = storedCopiesOf(volume);
  const cause = volume.status?.replicationMessage;
  const missing =
    1 + replicas.length < wanted ? withCause(`it has ${1 + replicas.length} of ${wanted} copies`, cause) : cause;
  const behind = replicas.filter(({ state }) => state !== 'Current');
  return [
    ...(missing ? [missing] : []),
    ...behind.map(({ node, state, message }) => withCause(`its replica on ${node} is ${state.toLowerCase()}`, message)),
  ];
}

/** For a volume whose primary copy is in doubt: the command that promotes a replica, if it has one that was whole. */
function failoverCommandFor({ spec, status }: PersistentVolume): string | undefined {
  const wasWhole = status?.replicas.some((replica) => isWhole(replica) || replica.time !== '');
  if (!spec?.claimRef || status?.phase !== 'Bound' || !wasWhole) return undefined;
  return `${FAILOVER_COMMAND} ${spec.claimRef.name} -n ${spec.claimRef.namespace}`;
}

export function volumeHealth(volume: PersistentVolume): Health {
  const { spec, status } = volume;
  const primary = primaryHealth(volume);
  const fence = spec?.replication?.fence;
  const failingOver = fence && withCause(`it is failing over to ${fence.node}`, status?.replicationMessage);
  if (primary.state !== 'healthy') {
    const command = failoverCommandFor(volume);
    const remedy = failingOver ?? (command && withCause(`"${command}" promotes a replica`, status?.replicationMessage));
    return remedy ? { ...primary, why: `${primary.why}; ${remedy}` } : primary;
  }
  if (failingOver) return degraded(failingOver, primary.word);
  if (spec?.divergedFrom && status?.phase !== 'Bound') {
    return healthy(primary.word, `it diverged from ${spec.divergedFrom.volume?.name} in a failover`);
  }
  const faults =
    primary.word === 'Bound' ? [...replicaFaults(volume), ...backupsOf(volume).problems.map(describeProblem)] : [];
  return faults.length > 0 ? degraded(faults.join('; '), primary.word) : primary;
}

export function claimHealth(claim: PersistentVolumeClaim): Health {
  const { status } = claim;
  if (status === undefined) return UNOBSERVED;
  const ofData = findCondition(status.conditions, HEALTHY);
  const word = displayPhase(claim);
  if (ofData) return ofData.reason === 'Degraded' ? degraded(ofData.message, word) : fromCondition(ofData);
  const [{ type = '', reason = '', message = '' } = {}] = status.conditions;
  if (status.phase === 'Lost') return failed(message, word);
  if (type === 'Resizing') return message ? degraded(`it has not grown: ${message}`, word) : healthy('Resizing');
  if (type === 'Provisioning' && reason !== NO_CONSUMER) return degraded(message, word);
  return healthy(word, message || (word === 'Pending' ? 'its volume is being placed and made' : ''));
}

export function snapshotHealth({ metadata, status }: VolumeSnapshot): Health {
  if (status?.error) return dataFault(status.error.reason, status.error.message) ?? failed(status.error.message);
  if (metadata?.deletionTimestamp) return healthy('Terminating');
  return healthy(status?.readyToUse ? 'Ready' : 'Pending', status?.message);
}

export function disksHealth(disks: NodeLocalStorage): Health {
  const faults = faultyDisksOf(disks).map(({ name, message }) => `${name}: ${message}`);
  return faults.length > 0 ? degraded(faults.join('; ')) : healthy('Ready');
}
