// What an apply would do to claims that have their volumes already.
import type { PersistentVolume, PersistentVolumeClaim } from '../../../../gen/berth/v1/volume_pb.ts';
import { keyOf, metaOf } from '../../../model/resources/metadata.ts';
import { describeBytes } from '../../../model/resources/quantity.ts';
import { isEphemeral } from '../../../model/volumes/claims.ts';
import { replicasOf } from '../../../model/volumes/copies.ts';
import { copiesAskedBy, replicationFor } from '../../../model/volumes/replication.ts';
import { fitGrowthOfCopies } from '../disks/growth.ts';
import { diskAllocationOf } from '../disks/inventory.ts';
import { claimsOfUser, type DiskLedger } from '../disks/ledger.ts';
import { fitNewReplicas, whyNoReplicas } from '../disks/new-replicas.ts';
import { growthTarget } from '../disks/space.ts';
import { appName } from '../pod.ts';
import { chooseGroupReplica } from '../replicas/group-replica.ts';
import type { ClusterState } from '../state/cluster-state.ts';

export interface StoredClaimsPreview {
  readonly warnings: { readonly app: string; readonly message: string }[];
  /** New replicas, each with its claim's "namespace/name". */
  readonly replicas: { readonly claim: string; readonly node: string }[];
}

function shortageForGrowth(volume: PersistentVolume, ledger: DiskLedger): string | undefined {
  if (replicasOf(volume.spec).length > 0) {
    const target = growthTarget(volume, ledger.storageIndex);
    const fit = target && fitGrowthOfCopies(volume, target, ledger);
    return typeof fit === 'string' ? fit : undefined;
  }
  const node = diskAllocationOf(volume)?.node;
  const lacking = node && ledger.spaceOn(node).growth.get(metaOf(volume).name);
  return lacking ? `${node} is ${describeBytes(lacking)} short` : undefined;
}

/** Adds the replicas that the claim's volume lacks to the ledger, as the controller would. Yields each one's node. */
function* addReplicas(
  claim: PersistentVolumeClaim,
  state: ClusterState,
): Generator<{ node: string } | { blocker: string }> {
  const { disks } = state;
  const { storageIndex } = disks;
  const key = keyOf(metaOf(claim));
  for (let volume = storageIndex.volumeOf(claim); volume?.spec?.allocation; volume = storageIndex.volumeOf(claim)) {
    const { spec } = volume;
    const storageClass = storageIndex.classNamed(spec.storageClassName);
    const copies = isEphemeral(claim) || spec.origin?.readOnly ? 1 : (copiesAskedBy(claim, storageClass) ?? 1);
    if (replicasOf(spec).length + 1 >= copies) return;
    const replication = spec.replication ?? replicationFor(storageClass, copies, key);
    const volumes = [{ ...volume, spec: { ...spec, replication } }];
    const primary = volume.spec.allocation.node;
    const pods = [...(state.nodes.get(primary)?.pods ?? [])].filter((pod) => claimsOfUser(pod).includes(key));
    const cannot = whyNoReplicas(volume, disks);
    const choice = cannot ? { blocker: cannot } : chooseGroupReplica(state, { volumes, pods, primary, leaving: [] });
    if ('blocker' in choice) return yield choice;
    const fit = fitNewReplicas(volumes, choice.node, disks);
    if (typeof fit === 'string') return yield { blocker: fit };
    for (const each of fit.volumes) disks.set(each);
    yield choice;
  }
}

export function previewStoredClaims(
  claims: readonly PersistentVolumeClaim[],
  state: ClusterState,
): StoredClaimsPreview {
  const preview: StoredClaimsPreview = { warnings: [], replicas: [] };
  for (const claim of claims) {
    const volume = state.disks.storageIndex.volumeOf(claim);
    if (volume === undefined) continue;
    const { namespace, name } = metaOf(claim);
    const app = appName(namespace, 'PersistentVolumeClaim', name);
    const shortage = shortageForGrowth(volume, state.disks);
    if (shortage) preview.warnings.push({ app, message: `it would not grow, since ${shortage}` });
    for (const added of addReplicas(claim, state)) {
      if ('node' in added) preview.replicas.push({ claim: keyOf(metaOf(claim)), node: added.node });
      else preview.warnings.push({ app, message: `it would lack a replica, since ${added.blocker}` });
    }
  }
  return preview;
}
