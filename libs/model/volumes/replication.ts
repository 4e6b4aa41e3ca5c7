import { create } from '@bufbuild/protobuf';
import {
  type PersistentVolumeClaim,
  type Replication,
  ReplicationSchema,
  type StorageClass,
  type VolumeSpec,
} from '../../../gen/berth/v1/volume_pb.ts';
import { parseDurationMs } from '../../basics/process/settings.ts';
import { replicasOf } from './copies.ts';
import { withoutMalformed } from './replication-parameters.ts';

/** On a claim: how many copies its volume has in all, whatever its class says. */
export const COPIES_ANNOTATION = 'berth/copies';
export const COPIES_MAX = 5;

/** On VolumeSnapshots that are to hold one instant: a name that they share, and how many they are. */
export const SNAPSHOT_GROUP_ANNOTATION = 'berth/snapshot-group';
export const SNAPSHOT_GROUP_SIZE_ANNOTATION = 'berth/snapshot-group-size';

const DEFAULT_INTERVAL = '5s';
const DEFAULT_LEASE = '20s';
const DEFAULT_MAX_COPY_AGE_MS = 120_000;
/** A replica is late once it is this many intervals old, and no sooner than LATE_MIN_MS. */
const LATE_INTERVALS = 4;
const LATE_MIN_MS = 30_000;

type ClaimIdentity = Pick<PersistentVolumeClaim, 'metadata'>;

/** Undefined if neither the claim nor its class says. */
export function copiesAskedBy(claim?: ClaimIdentity, storageClass?: StorageClass): number | undefined {
  const asked = Number(claim?.metadata?.annotations[COPIES_ANNOTATION] ?? storageClass?.parameters.copies);
  return Number.isInteger(asked) && asked >= 1 && asked <= COPIES_MAX ? asked : undefined;
}

/** For a volume of this class. A malformed parameter counts as left out. */
export function replicationFor(storageClass: StorageClass | undefined, copies: number, group: string): Replication {
  const parameters = withoutMalformed(storageClass?.parameters ?? {});
  const {
    copyInterval = DEFAULT_INTERVAL,
    failover = 'Manual',
    failoverLease = DEFAULT_LEASE,
    maxCopyAge,
  } = parameters;
  const intervalMilliseconds = parseDurationMs(copyInterval);
  const maxCopyAgeMs = maxCopyAge
    ? parseDurationMs(maxCopyAge)
    : Math.max(DEFAULT_MAX_COPY_AGE_MS, LATE_INTERVALS * intervalMilliseconds);
  const limits = {
    leaseMilliseconds: parseDurationMs(failoverLease),
    maxCopyAgeSeconds: Math.ceil(maxCopyAgeMs / 1000),
  };
  return create(ReplicationSchema, { copies, group, intervalMilliseconds, failover, ...limits });
}

export function wantedCopies(spec: VolumeSpec | undefined): number {
  return spec?.replication?.copies || 1;
}

/** Whether it has a replica, or should have one. */
export function isReplicated(spec: VolumeSpec | undefined): boolean {
  return wantedCopies(spec) > 1 || replicasOf(spec).length > 0;
}

/** Whether its pods may write only while their node holds a lease. */
export function needsLease(spec: VolumeSpec | undefined): boolean {
  return spec?.replication?.failover === 'Automatic' && isReplicated(spec);
}

export function lateAfterMs(spec: VolumeSpec | undefined): number {
  return Math.max(LATE_MIN_MS, LATE_INTERVALS * (spec?.replication?.intervalMilliseconds ?? 0));
}

/** How long after the last renewal a promotion waits. The margin covers clocks' rates and the watchdog's own work. */
export function fenceWaitMs({ leaseMilliseconds }: Replication): number {
  return leaseMilliseconds * 1.1 + 2_000;
}
