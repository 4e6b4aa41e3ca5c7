// Asks storage-extender where volumes should go, and scheduler-offer where other pods would. It reserves nothing.

import { create } from '@bufbuild/protobuf';
import { type VolumeGroup, VolumeGroupSchema } from '../../../../gen/berth/internal/v1/disks_pb.ts';
import type { Destination } from '../../../../gen/berth/internal/v1/forecast_pb.ts';
import { type Pod, PodSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf, splitKey } from '../../../../libs/model/resources/metadata.ts';
import type { StorageContext } from '../storage-context.ts';
import { awaitedBy, claimedBy, type MoveBlocker, type MoveGroup, podsUsing } from './move-group.ts';
import { movesUnderWay } from './move-state.ts';

export type DestinationChoice = MoveBlocker | { readonly destination: string };

interface DrainForecast {
  readonly groups: ReadonlyMap<MoveGroup, DestinationChoice>;
  /** By the pod's key. */
  readonly pods: ReadonlyMap<string, DestinationChoice>;
}

function toChoice(given: Destination | undefined): DestinationChoice {
  return given?.node ? { destination: given.node } : { blocker: given?.blocker ?? '' };
}

/** The pod that the volume's workload will make when it is scaled up again. */
function absentPodOf(context: StorageContext, volume: PersistentVolume): Pod[] {
  const key = awaitedBy(volume, context.view);
  const owner = volume.status?.keptRoom?.owner;
  const kind = [kinds.StatefulSet, kinds.Deployment].find(({ name }) => name === owner?.kind);
  if (!key || !owner || !kind) return [];
  const { namespace, name } = splitKey(key);
  const template = context.informer(kind).items.get(keyOf({ namespace, name: owner.name }))?.spec?.template;
  if (template === undefined) return [];
  const metadata = { namespace, name, labels: metaOf(template).labels, ownerReferences: [owner] };
  return [create(PodSchema, { metadata, spec: template.spec })];
}

function describe(context: StorageContext, { node, volumes, pods }: MoveGroup, destination = ''): VolumeGroup {
  const { storageIndex } = context.view;
  // Ephemeral and inline volumes are not copied, but are made again at the destination.
  const ofPods = pods.flatMap((pod) => [
    ...claimedBy(pod, storageIndex),
    ...[...storageIndex.heldBy(pod.key)].filter(({ spec }) => spec?.podVolume),
  ]);
  return create(VolumeGroupSchema, {
    source: node,
    destination,
    volumes: [...new Set([...volumes, ...ofPods])].map((volume) => metaOf(volume).name),
    pods: pods.map(({ key }) => key),
    absentPods: volumes.flatMap((volume) => absentPodOf(context, volume)).slice(0, 1),
  });
}

function arriving(context: StorageContext): VolumeGroup[] {
  const { view } = context;
  return movesUnderWay(context).flatMap(({ status }) => {
    if (status === undefined || status.phase === 'Undoing') return [];
    const volumes = status.volumes.flatMap(({ name }) => view.storageIndex.volumes.get(name) ?? []);
    return describe(context, { node: status.source, volumes, pods: podsUsing(volumes, view) }, status.destination);
  });
}

export async function chooseFor(context: StorageContext, group: MoveGroup, wanted = ''): Promise<DestinationChoice> {
  const request = { groups: [describe(context, group, wanted)], underWay: arriving(context) };
  return toChoice((await context.extender.chooseDestinations(request)).destinations[0]);
}

/** The node for one more replica of the group's volumes. The copies on the nodes in `leaving` are to go. */
export async function chooseReplicaNode(
  context: StorageContext,
  group: MoveGroup,
  leaving: string[],
): Promise<DestinationChoice> {
  const volumes = group.volumes.map((volume) => metaOf(volume).name);
  const request = { group: { ...describe(context, group), volumes }, leaving };
  return toChoice((await context.extender.chooseReplicaNode(request)).destination);
}

/** Each answer counts the earlier ones as placed: first the groups, then the pods that their workloads replace. */
export async function forecastDrain(
  context: StorageContext,
  node: string,
  groups: readonly MoveGroup[],
  pods: string[],
): Promise<DrainForecast> {
  const request = { groups: groups.map((group) => describe(context, group)), underWay: arriving(context) };
  const { destinations: chosen } = await context.extender.chooseDestinations(request);
  const planned = request.groups.map((group, index) => ({ ...group, destination: chosen[index]?.node ?? '' }));
  const relocations = [...request.underWay, ...planned]
    .filter(({ destination }) => destination !== '')
    .flatMap(({ pods: keys, destination }) => keys.map((pod) => ({ pod, node: destination })));
  const { destinations } = await context.scheduler.forecastDrain({ node, pods, relocations });
  return {
    groups: new Map(groups.map((group, index) => [group, toChoice(chosen[index])])),
    pods: new Map(Object.entries(destinations).map(([key, destination]) => [key, toChoice(destination)])),
  };
}
