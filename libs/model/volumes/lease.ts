import type { LeasedVolume, Renewal } from '../../../gen/berth/internal/v1/volume_lease_pb.ts';
import type { PersistentVolume, VolumeSpec } from '../../../gen/berth/v1/volume_pb.ts';
import { copiesOf, copyOn, replicaNodesOf } from './copies.ts';

// Under Automatic failover, a volume's pods may write only while their node holds a lease. Either the control plane or
// all of the replicas' nodes renew it. A fence stops both, and a promotion then waits until the lease has run out.

export type RenewalAnswer = Partial<Omit<Renewal, '$typeName'>>;

export interface RenewalRequest extends Pick<LeasedVolume, 'uid' | 'generation'> {
  readonly caller: string;
}

/** When the node sent the latest request that each renewer granted. */
export interface Grants {
  readonly byControlPlane: number;
  readonly byNode: ReadonlyMap<string, number>;
}

export const NEVER = Number.NEGATIVE_INFINITY;

/** Whether each of two nodes holds the volume's primary copy or a replica of it. */
export function arePeers(spec: VolumeSpec | undefined, one: string, other: string): boolean {
  const holds = (node: string): boolean =>
    spec?.allocation?.node === node || copyOn(spec, node, 'Replica') !== undefined;
  return one !== other && holds(one) && holds(other);
}

/** Undefined if the caller has the volume's primary copy. */
function checkPrimary(volume: PersistentVolume | undefined, request: RenewalRequest): RenewalAnswer | undefined {
  if (volume?.metadata?.uid !== request.uid) return { refusal: 'it knows no such volume' };
  const { dataGeneration = 0, allocation } = volume.spec ?? {};
  if (dataGeneration > request.generation) return { superseded: true, refusal: 'another copy has been promoted' };
  if (dataGeneration === request.generation && allocation?.node === request.caller) return undefined;
  return { refusal: `it does not know ${request.caller} to have the primary copy` };
}

/** The nodes that may have been given the primary copy, if the store has forgotten a promotion. */
export function possibleSuccessorsOf(spec: VolumeSpec | undefined): string[] {
  const copies = copiesOf(spec).filter(({ role }) => role === 'Replica' || role === 'Discarded');
  return copies.map(({ allocation }) => allocation?.node ?? '');
}

/** What the last restore of the store leaves in doubt. */
export interface RestoreDoubts {
  readonly isRestoreHeld: boolean;
  /** True of a node that has neither reported since, nor been deleted. */
  isAwaited?(node: string): boolean;
  /** True of a node that joined after the backup, and so cannot be deleted. */
  isUnknown?(node: string): boolean;
}

/** `volume` must come from a linearizable read that began after the request arrived, and after the doubts were read. */
export function renewalByControlPlane(
  volume: PersistentVolume | undefined,
  request: RenewalRequest,
  { isRestoreHeld, isAwaited, isUnknown }: RestoreDoubts,
): RenewalAnswer {
  const refused = checkPrimary(volume, request);
  if (refused) return refused;
  if (volume?.spec?.replication?.fence) return { refusal: 'a failover has begun' };
  // A restored store may have forgotten a promotion.
  if (isRestoreHeld) return { refusal: 'it was restored, and has not been released' };
  // Only the caller's own report names the replicas that were added after the backup.
  if (isAwaited?.(request.caller)) return { refusal: `it was restored, and ${request.caller} has not reported since` };
  const awaited = isAwaited && possibleSuccessorsOf(volume?.spec).find(isAwaited);
  if (!awaited) return { granted: true };
  const remedy = isUnknown?.(awaited)
    ? "join it with a new token, or if it is off, set the volume's copies to 1 and then back"
    : `if it is off, "berth delete node ${awaited}"`;
  return { refusal: `it was restored, and ${awaited}, which may have a later copy, has not reported since; ${remedy}` };
}

/** `volume` is from the saved PodSnapshot of `node`, and `generation` is that of the copy there, if it has one. */
export function renewalByReplica(
  volume: PersistentVolume | undefined,
  request: RenewalRequest,
  { node, generation = 0 }: { node: string; generation?: number },
): RenewalAnswer {
  const refused = checkPrimary(volume, request);
  if (refused) return refused;
  if (volume?.spec?.replication?.fence?.node === node) return { refusal: 'a failover has begun' };
  if (!copyOn(volume?.spec, node, 'Replica')) return { refusal: 'it has no replica' };
  return generation > request.generation ? { refusal: 'its copy is of a later generation' } : { granted: true };
}

/** The moment from which the lease runs. `spec` is from the saved PodSnapshot of the primary's node. */
export function leaseStartMs(spec: VolumeSpec | undefined, { byControlPlane, byNode }: Grants): number {
  const byReplicas = replicaNodesOf(spec).map((node) => byNode.get(node) ?? NEVER);
  return Math.max(byControlPlane, byReplicas.length > 0 ? Math.min(...byReplicas) : NEVER);
}
