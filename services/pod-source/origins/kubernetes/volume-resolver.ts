import { create } from '@bufbuild/protobuf';
import type { Node } from '../../../../gen/berth/v1/cluster_pb.ts';
import type { Volume } from '../../../../gen/berth/v1/pod_pb.ts';
import { type NodeSelectorTerm, NodeSelectorTermSchema } from '../../../../gen/berth/v1/scheduling_pb.ts';
import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { diskUserOf, type LocalDisks, selectedNodeOf } from '../../../../libs/client/kubernetes/local-disks.ts';
import type { KubePod } from '../../../../libs/client/kubernetes/objects.ts';
import type { WatchedClaim } from '../../../../libs/client/kubernetes/storage-watchers.ts';
import { controllerOf, keyOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import { matchesSelector } from '../../../../libs/model/resources/selectors.ts';
import { capacityBytes, claimNameOf, requestedBytes } from '../../../../libs/model/volumes/claims.ts';
import { PROVISIONERS } from '../../../../libs/model/volumes/classes.ts';
import { zoneTermsOf } from './volume-zones.ts';
import type { ClusterWatchers } from './watchers.ts';

const NO_PROVISIONER = 'kubernetes.io/no-provisioner';
const SLOTS_WITHOUT_LIMIT = 1_000_000;

/** The nodes from which a volume is accessible: those that match one of the terms. Undefined means every node. */
export type VolumeTopology = readonly NodeSelectorTerm[] | undefined;

/** A claim that gets its volume once its pod has a node. */
export interface WaitingClaim {
  readonly claim: WatchedClaim;
  /** Volumes that exist and would do, the smallest first. */
  readonly candidates: readonly PersistentVolume[];
  /** Where a volume can be made for it. */
  readonly provisionable: VolumeTopology;
}

export interface VolumeRequirements {
  /** Why the pod cannot be placed on any node. */
  hold?: string;
  readonly topologies: VolumeTopology[];
  readonly waiting: WaitingClaim[];
  /** Those of the pod's volumes that are open-local's, and so in the disk ledger. */
  readonly local: Volume[];
  /** Attachments that count against a limit, as resources. */
  readonly slots: Record<string, string>;
}

/** Works out what a pod's volumes require of a node, as kube-scheduler's volume plugins do. */
export interface VolumeResolver {
  requirementsOf(pod: KubePod): VolumeRequirements;
  /** The node, offering its CSI drivers' attachments as resources. */
  nodeWithSlots(name: string): Node | undefined;
  /** Called when a driver is first seen to have a limit. */
  onNewLimit(listener: () => void): void;
  /** The volumes that a bind under way has chosen: the claim's uid, by volume name. */
  readonly assumed: Map<string, string>;
}

export const topologyOf = ({ spec }: PersistentVolume): VolumeTopology =>
  spec?.nodeAffinity?.required?.nodeSelectorTerms;
export const isAvailable = (volume: PersistentVolume | undefined): boolean => volume?.status?.phase === 'Available';
export const isBound = (claim: WatchedClaim): boolean =>
  Boolean(claim.spec?.volumeName) && 'pv.kubernetes.io/bind-completed' in metaOf(claim).annotations;

const slotOf = (driver: string): string => `attachable-volumes-csi-${driver}`;
export const byName = (operator: 'In' | 'NotIn', node: string): VolumeTopology => [
  create(NodeSelectorTermSchema, { matchFields: [{ key: 'metadata.name', operator, values: [node] }] }),
];

function suits(volume: PersistentVolume, { spec: wanted, selector }: WatchedClaim): boolean {
  const { spec, metadata } = volume;
  return (
    !metadata?.deletionTimestamp &&
    spec?.storageClassName === wanted?.storageClassName &&
    spec?.volumeMode === wanted?.volumeMode &&
    capacityBytes(volume) >= requestedBytes(wanted) &&
    (wanted?.accessModes ?? []).every((mode) => spec?.accessModes.includes(mode)) &&
    (selector === undefined || matchesSelector(selector, metaOf(volume).labels))
  );
}

export function createVolumeResolver(watchers: ClusterWatchers, disks: LocalDisks): VolumeResolver {
  const { claims, volumes, classes, pods, nodes, attachLimits, tracksCapacity } = watchers;
  const assumed = new Map<string, string>();
  const unclaimed = new Map<string, PersistentVolume>();
  const limitedDrivers = new Set<string>();
  const limitListeners: (() => void)[] = [];

  function readVolume(name: string, volume: PersistentVolume | undefined): void {
    if (volume && isAvailable(volume) && !volume.spec?.claimRef) unclaimed.set(name, volume);
    else unclaimed.delete(name);
  }
  function readLimits(_node: string, limits: ReadonlyMap<string, number> | undefined): void {
    const before = limitedDrivers.size;
    for (const driver of limits?.keys() ?? []) limitedDrivers.add(driver);
    if (limitedDrivers.size > before) for (const listener of limitListeners) listener();
  }
  for (const [name, volume] of volumes.items) readVolume(name, volume);
  for (const [node, limits] of attachLimits.items) readLimits(node, limits);
  volumes.onChange(readVolume);
  attachLimits.onChange(readLimits);

  function waitingFor(claim: WatchedClaim): WaitingClaim | string {
    const { name, uid } = metaOf(claim);
    const className = claim.spec?.storageClassName ?? '';
    const storageClass = classes.items.get(className);
    if (className && !storageClass) return `there is no StorageClass ${className}, which claim ${name} names`;
    if (storageClass?.volumeBindingMode !== 'WaitForFirstConsumer' || claim.spec?.volumeName) {
      return `claim ${name} is not bound yet`;
    }
    const selected = selectedNodeOf(claim);
    if (selected) return { claim, candidates: [], provisionable: byName('In', selected) };
    const named = [...disks.ledger.storageIndex.heldBy(keyOf(metaOf(claim)))];
    const ownVolume = named.find(({ spec }) => (spec?.claimRef?.uid || uid) === uid);
    if (ownVolume) return { claim, candidates: [ownVolume], provisionable: [] };

    const candidates = [...unclaimed]
      .flatMap(([key, volume]) => ((assumed.get(key) ?? uid) === uid && suits(volume, claim) ? [volume] : []))
      .sort((a, b) => capacityBytes(a) - capacityBytes(b));
    const { provisioner, allowedTopologies } = storageClass;
    const makesVolumes = provisioner !== NO_PROVISIONER;
    if (makesVolumes && !tracksCapacity.items.get(provisioner)) {
      return { claim, candidates, provisionable: allowedTopologies.length > 0 ? allowedTopologies : undefined };
    }
    if (candidates.length > 0) return { claim, candidates, provisionable: [] };
    return makesVolumes
      ? `Berth cannot judge CSI storage capacity, which the driver of claim ${name} publishes`
      : `no free PersistentVolume suits claim ${name}`;
  }

  function obstacleTo(pod: KubePod, claim: WatchedClaim, isEphemeral: boolean): string | undefined {
    const metadata = metaOf(claim);
    const { name } = metadata;
    if (metadata.deletionTimestamp) return `claim ${name} is being deleted`;
    if (isEphemeral && controllerOf(metadata)?.uid !== pod.metadata.uid) return `claim ${name} is another pod's`;
    if (!claim.spec?.accessModes.includes('ReadWriteOncePod')) return undefined;
    const others = [...disks.usersOf(keyOf(metadata))].flatMap((key) => pods.items.get(key) ?? []);
    // Of several that wait, only the first is placed.
    const holder = others.find(({ spec }) => spec.nodeName) ?? others.toSorted(byAge)[0];
    return holder && holder !== pod ? `claim ${name} is for one pod, and ${holder.metadata.name} has it` : undefined;
  }

  /** Adds to `needs`, and returns the driver of the claim's volume. */
  function readClaim(claim: WatchedClaim, needs: VolumeRequirements, isPlaced: boolean): string | undefined {
    const volume = volumes.items.get(claim.spec?.volumeName ?? '');
    if (isBound(claim)) {
      if (volume) needs.topologies.push(topologyOf(volume), ...zoneTermsOf(metaOf(volume).labels));
      else needs.hold ??= `claim ${metaOf(claim).name} has lost its volume`;
      return volume?.spec?.csi?.driver;
    }
    const waiting = isPlaced ? undefined : waitingFor(claim);
    if (typeof waiting === 'string') needs.hold ??= waiting;
    else if (waiting) {
      const topologies = [waiting.provisionable, ...waiting.candidates.map(topologyOf)];
      needs.topologies.push(topologies.includes(undefined) ? undefined : topologies.flatMap((terms) => terms ?? []));
      needs.waiting.push(waiting);
    }
    return classes.items.get(claim.spec?.storageClassName ?? '')?.provisioner;
  }

  function requirementsOf(pod: KubePod): VolumeRequirements {
    const needs: VolumeRequirements = { topologies: [], waiting: [], local: [], slots: {} };
    if (pod.spec.volumes === undefined) return needs;
    const user = diskUserOf(pod);
    const { inPlace } = disks.ledger.requestOf(user);
    for (const { node } of inPlace) needs.topologies.push(byName('In', node));
    const seen = new Set<string>();
    for (const volume of user.spec.volumes) {
      if (volume.csi && PROVISIONERS.includes(volume.csi.driver)) needs.local.push(volume);
      const name = claimNameOf(pod.metadata.name, volume);
      if (name === undefined || seen.has(name)) continue;
      seen.add(name);
      const claim = claims.items.get(`${user.namespace}/${name}`);
      needs.hold ??= claim ? obstacleTo(pod, claim, volume.ephemeral !== undefined) : `there is no claim ${name}`;
      const driver = (claim && readClaim(claim, needs, Boolean(pod.spec.nodeName))) ?? '';
      if (PROVISIONERS.includes(driver) && !inPlace.some((need) => need.name === name)) needs.local.push(volume);
      if (limitedDrivers.has(driver))
        needs.slots[slotOf(driver)] = String(Number(needs.slots[slotOf(driver)] ?? 0) + 1);
    }
    return needs;
  }

  return {
    requirementsOf,
    assumed,
    onNewLimit: (listener) => void limitListeners.push(listener),
    nodeWithSlots(name) {
      const node = nodes.items.get(name);
      if (node?.status === undefined || limitedDrivers.size === 0) return node;
      const limits = attachLimits.items.get(name);
      const slots = [...limitedDrivers].map((each) => [slotOf(each), String(limits?.get(each) ?? SLOTS_WITHOUT_LIMIT)]);
      const allocatable = { ...node.status.allocatable, ...Object.fromEntries(slots) };
      return { ...node, status: { ...node.status, allocatable } };
    },
  };
}

function byAge({ metadata: a }: KubePod, { metadata: b }: KubePod): number {
  return `${a.creationTimestamp} ${a.name}` < `${b.creationTimestamp} ${b.name}` ? -1 : 1;
}
