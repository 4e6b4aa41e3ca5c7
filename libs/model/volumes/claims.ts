import type { ObjectMeta } from '../../../gen/berth/v1/meta_pb.ts';
import type { PodSpec, Volume } from '../../../gen/berth/v1/pod_pb.ts';
import type { ClaimSpec, PersistentVolume, PersistentVolumeClaim } from '../../../gen/berth/v1/volume_pb.ts';
import { parseQuantity } from '../resources/quantity.ts';

/** On a claim: the node on which to make its volume, without waiting for a pod. */
export const SELECTED_NODE_ANNOTATION = 'volume.kubernetes.io/selected-node';
export const INLINE_DEFAULT_SIZE = '1Gi';

type PodIdentity = Pick<ObjectMeta, 'namespace' | 'name' | 'uid'>;

/** True of a claim, an ephemeral volume and an inline volume. */
export function isPersistent({ persistentVolumeClaim, ephemeral, csi }: Volume): boolean {
  return persistentVolumeClaim !== undefined || ephemeral !== undefined || csi !== undefined;
}

export function usesDisks(spec: Pick<PodSpec, 'volumes'>): boolean {
  return spec.volumes.some(isPersistent);
}

/** True of a volume from a StatefulSet's claim template. The set's pods share one spec, so it names no claim. */
export function isFromSetTemplate({ persistentVolumeClaim }: Volume): boolean {
  return persistentVolumeClaim?.claimName === '';
}

/** The pod's volumes as the API shows them, with every claim named. */
export function withClaimNames(podName: string, volumes: Volume[]): Volume[] {
  if (!volumes.some(isFromSetTemplate)) return volumes;
  return volumes.map((volume) => {
    const source = volume.persistentVolumeClaim;
    if (source === undefined) return volume;
    return { ...volume, persistentVolumeClaim: { ...source, claimName: claimNameOf(podName, volume) ?? '' } };
  });
}

/** True of the claim of an ephemeral volume, and of a restore test's scratch claim. Their data goes when they do. */
export function isEphemeral({ metadata }: PersistentVolumeClaim): boolean {
  return (
    metadata?.ownerReferences.some(
      ({ kind, controller }) => controller && (kind === 'Pod' || kind === 'BackupPolicy'),
    ) ?? false
  );
}

/** True of a claim that mounts a snapshot where it is, and so has no data of its own. */
export function mountsSnapshot({ dataSource, accessModes }: ClaimSpec): boolean {
  return dataSource?.kind === 'VolumeSnapshot' && accessModes.join() === 'ReadOnlyMany';
}

export function claimNameOf(podName: string, volume: Volume): string | undefined {
  if (isFromSetTemplate(volume)) return `${volume.name}-${podName}`;
  return volume.ephemeral ? `${podName}-${volume.name}` : volume.persistentVolumeClaim?.claimName;
}

/** The "namespace/name" of each claim that the pod uses, once each. */
export function claimKeysOf({ namespace, name }: PodIdentity, spec: Pick<PodSpec, 'volumes'>): string[] {
  const names = spec.volumes.flatMap((volume) => claimNameOf(name, volume) ?? []);
  return [...new Set(names)].map((claim) => `${namespace}/${claim}`);
}

export function requestedBytes(spec: ClaimSpec | undefined): number {
  const { requests, limits } = spec?.resources ?? {};
  return parseQuantity(requests?.storage ?? '0') || parseQuantity(limits?.storage ?? '0');
}

export function capacityOfClaim({ status }: PersistentVolumeClaim): number {
  return parseQuantity(status?.capacity.storage ?? '0');
}

export function capacityBytes({ spec }: PersistentVolume): number {
  return parseQuantity(spec?.capacity.storage ?? '0');
}

/** The name follows from the claim's uid, so that a claim's volume cannot be made twice. */
export function volumeNameFor(claimUid: string): string {
  return `pvc-${claimUid}`;
}

export function inlineVolumeName(podUid: string, volume: string): string {
  return `inline-${podUid}-${volume}`;
}

/** The PersistentVolume behind one of a pod's volumes, among the `volumes` of the pod's node. */
export function findVolume(
  pod: PodIdentity,
  volume: Volume,
  volumes: readonly PersistentVolume[],
): PersistentVolume | undefined {
  const claimName = claimNameOf(pod.name, volume);
  return volumes.find(({ spec, status }) => {
    const holder = spec?.claimRef;
    if (status?.phase !== 'Bound' || holder?.namespace !== pod.namespace) return false;
    if (volume.csi) return holder.uid === pod.uid && spec?.podVolume === volume.name;
    return spec?.podVolume === '' && holder.name === claimName;
  });
}
