import type { BackupPolicy } from '../../../../gen/berth/v1/backup_policy_pb.ts';
import type { Namespace } from '../../../../gen/berth/v1/cluster_pb.ts';
import type { PersistentVolume, PersistentVolumeClaim } from '../../../../gen/berth/v1/volume_pb.ts';
import type { LiveReplica } from '../../../../gen/berth/v1/volume_service_pb.ts';
import { isWhole } from '../../../../libs/model/health/protection.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { controllerOf, keyOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import { matchesSelector } from '../../../../libs/model/resources/selectors.ts';
import { reachesNamespace } from '../../../../libs/model/volumes/backup-runs.ts';
import { isEphemeral, volumeNameFor } from '../../../../libs/model/volumes/claims.ts';
import { movingCopyOf } from '../../../../libs/model/volumes/copies.ts';

export interface RestoredCluster {
  readonly nodes: ReadonlySet<string>;
  readonly namespaces: ReadonlyMap<string, Namespace>;
  readonly volumes: ReadonlyMap<string, PersistentVolume>;
  /** By the volume's name, as their nodes now report them. */
  readonly replicas: ReadonlyMap<string, readonly LiveReplica[]>;
  readonly policies: readonly BackupPolicy[];
}

export interface LostClaim {
  readonly claim: PersistentVolumeClaim;
  readonly volume?: PersistentVolume;
  readonly loss: string;
  /** It has had no volume, as far as the store knows. Only a backup that is newer than the claim shows that it had. */
  readonly wasUnused: boolean;
  /** Those that may have backed it up. */
  readonly policies: readonly BackupPolicy[];
  /** Another copy is newer than any backup, or may be. */
  readonly obstacle?: string;
}

function otherCopyOf(volume: PersistentVolume, { nodes, replicas }: RestoredCluster): string | undefined {
  const moved = movingCopyOf(volume.spec)?.allocation?.node;
  const surviving = (replicas.get(metaOf(volume).name) ?? []).filter(({ node }) => nodes.has(node));
  const whole = surviving.find(isWhole);
  if (whole) return `it has a replica on ${whole.node}; after the release, use "berth volume failover"`;
  const doubtful = surviving.find(({ state }) => state === 'Unknown');
  if (doubtful) return `${doubtful.node} may have a replica: ${doubtful.message}`;
  return moved && nodes.has(moved)
    ? `it was being moved, and ${moved} may have a copy; see "berth volume cancel"`
    : undefined;
}

function lossOf({ spec, status }: PersistentVolume, { nodes }: RestoredCluster): string | undefined {
  const node = spec?.allocation?.node ?? '';
  if (!nodes.has(node)) return `lost with ${node}`;
  return status?.data?.state === 'Missing' ? `missing on ${node}` : undefined;
}

/** A policy that no longer picks the claim counts if the volume has a record of it. */
function policiesOf(claim: PersistentVolumeClaim, volume: PersistentVolume | undefined, cluster: RestoredCluster) {
  const { namespace, labels } = metaOf(claim);
  return cluster.policies.filter((policy) => {
    const { selector } = policy.spec ?? {};
    const isRecorded = volume?.status?.backups.some((record) => record.policy === keyOf(metaOf(policy)));
    const picks = selector !== undefined && matchesSelector(selector, labels);
    return (picks || isRecorded) && reachesNamespace(policy, cluster.namespaces.get(namespace));
  });
}

/** Undefined if nothing says that the claim's data is lost. A silent node, or a disk that has failed, may yet have it. */
export function asLost(claim: PersistentVolumeClaim, cluster: RestoredCluster): LostClaim | undefined {
  const { uid, deletionTimestamp } = metaOf(claim);
  const isScratch = controllerOf(metaOf(claim))?.kind === kinds.BackupPolicy.name;
  if (deletionTimestamp || isEphemeral(claim) || isScratch) return undefined;
  const name = claim.spec?.volumeName;
  const found = cluster.volumes.get(name || volumeNameFor(uid));
  const volume = found?.spec?.claimRef?.uid === uid ? found : undefined;
  const policies = policiesOf(claim, volume, cluster);
  if (volume) {
    const loss = lossOf(volume, cluster);
    return loss
      ? { claim, volume, loss, wasUnused: false, policies, obstacle: otherCopyOf(volume, cluster) }
      : undefined;
  }
  // It is waiting to take over a volume that exists.
  if (found) return undefined;
  return { claim, loss: name ? 'forgotten' : 'not in the restored state', wasUnused: !name, policies };
}
