import type { NodeDisks, PersistentVolume } from '../../../gen/berth/v1/volume_pb.ts';
import { metaOf } from '../resources/metadata.ts';

/** Why the primary copy cannot be replicated, with the remedy. `disks` are those of its node. */
export function whyNotReplicable(volume: PersistentVolume, disks: NodeDisks | undefined): string | undefined {
  const { node, type } = volume.spec?.allocation ?? {};
  const { state, sizeEnforced, pooled } = volume.status?.data ?? {};
  if (type !== 'Directory') {
    return `a ${type} volume cannot have replicas; give the claim a Directory volume with "berth volume replace"`;
  }
  // Only a report of Ready says what the volume is on disk.
  if (state !== 'Ready') return undefined;
  const name = (volume.status?.phase === 'Bound' && volume.spec?.claimRef?.name) || metaOf(volume).name;
  const move = `"berth volume move ${name}"`;
  if (!sizeEnforced) return `it is a plain folder, which cannot have replicas; ${move} to a node that runs as root`;
  if (!disks?.replicates) {
    const lack = disks?.lacks.root ?? disks?.lacks.xfsprogs;
    return `${node} cannot send replicas: ${lack ?? 'its agent is too old; upgrade it'}`;
  }
  if (pooled) return undefined;
  return `its image is outside the pool of ${node}; "berth volume move ${name} --to ${node}" takes it in`;
}
