import type { Node } from '../../../../gen/berth/v1/cluster_pb.ts';
import type { VolumeMove } from '../../../../gen/berth/v1/volume_move_pb.ts';
import type { PersistentVolume, VolumeCopy } from '../../../../gen/berth/v1/volume_pb.ts';
import { eligibilityChecks } from '../../../../libs/decisions/placement/constraints/eligibility.ts';
import { toPlacementNode } from '../../../../libs/decisions/placement/node.ts';
import type { PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { replicasOf } from '../../../../libs/model/volumes/copies.ts';
import { fenceOf } from '../../../../libs/model/volumes/failover.ts';
import { DRAINS_REPLICAS_ANNOTATION, isMoveOver } from '../../../../libs/model/volumes/moves.ts';
import { defineIndex } from '../../../../libs/transport/feed/indexes.ts';
import type { NodeSilence } from '../../nodes/node-controller.ts';
import { isSilent } from '../../nodes/node-status.ts';
import { claimedBy, outlivesPods, podsUsing } from '../moves/move-group.ts';
import type { StorageContext } from '../storage-context.ts';
import type { GroupNode, Member, Replica, ReplicaGroup } from './replica-group.ts';
import { replicaStateOf } from './replica-state.ts';
import type { ReportedNodes } from './reported-nodes.ts';
import { hasStoppedFor, reportOn } from './reports.ts';

export interface ReplicaContext extends StorageContext {
  readonly silence: NodeSilence;
  /** This leader's. */
  readonly term: bigint;
  /** The first revision after the last restore, or 0. */
  readonly epochStart: bigint;
  readonly reported: ReportedNodes;
}

/** What the leader keeps in memory about a group. Losing it makes every wait begin again. */
export interface GroupMemory {
  /** When each condition that still holds was first seen, on the monotonic clock. */
  sinceMs: ReadonlyMap<string, number>;
  /** By the replica's id, the time of the last scrub that was reported as an event. */
  scrubs: ReadonlyMap<string, number>;
  /** Why the last attempt to add a replica failed. */
  refusal?: { readonly message: string; readonly retryAtMs: number };
}

const movesTaking = defineIndex((move: VolumeMove) =>
  isMoveOver(move) ? [] : (move.status?.volumes ?? []).map(({ uid }) => uid),
);

export function isDrainingReplicas(node: Node | undefined): boolean {
  return Boolean(node?.spec?.unschedulable) && DRAINS_REPLICAS_ANNOTATION in metaOf(node ?? {}).annotations;
}

function describeNode({ informer, silence, settings }: ReplicaContext, name: string): GroupNode {
  const node = informer(kinds.Node).items.get(name);
  const { labels } = metaOf(node ?? {});
  const isReady = node !== undefined && !isSilent(node);
  const silentMs = node ? silence.silentMs(name) : Infinity;
  return {
    exists: node !== undefined,
    isReady,
    isHeard: isReady && silentMs < settings.nodeUnknownAfter / 2,
    silentMs,
    isCordoned: node?.spec?.unschedulable ?? false,
    isDraining: isDrainingReplicas(node),
    rack: labels.rack ?? labels['topology.kubernetes.io/zone'],
  };
}

/** A replica may be older than its pod, or than its node's labels. A nodeName binds only the primary copy. */
function whyPodsCannotRunOn(
  { view, offers }: ReplicaContext,
  pods: readonly PodRecord[],
  name: string,
): string | undefined {
  const stored = view.node(name);
  if (stored === undefined) return undefined;
  const node = toPlacementNode(stored, offers.offers.get(name)?.status);
  for (const { metadata, spec } of pods) {
    const failed = eligibilityChecks({ ...spec, nodeName: '' }).find((check) => !check.admits(node));
    if (failed) return `${metadata.name} cannot run on ${name}, which ${failed.explain(node).detail}`;
  }
  return undefined;
}

/** Reads the caches and the nodes' reports for one group's volumes, and notes in `memory` what holds since when. */
export function observeGroup(
  context: ReplicaContext,
  volumes: readonly PersistentVolume[],
  memory: GroupMemory,
): ReplicaGroup {
  const { view, settings } = context;
  const { offers } = context.offers;
  const primary = volumes[0]?.spec?.allocation?.node ?? '';
  const nowMs = performance.now();
  const holding = new Map<string, number>();

  function heldMs(condition: string): number {
    holding.set(condition, memory.sinceMs.get(condition) ?? nowMs);
    return nowMs - (holding.get(condition) ?? nowMs);
  }

  function observeReplica(volume: PersistentVolume, copy: VolumeCopy): Replica {
    const [name, key] = [copy.allocation?.node ?? '', `${metaOf(volume).uid} ${copy.id}`];
    const report = reportOn(offers, volume, copy);
    const state = replicaStateOf(volume, { name, node: view.node(name), report }, Date.now());
    const { isReady } = describeNode(context, name);
    const failingMs = isReady && (report?.failed ?? true) ? heldMs(`failing ${key}`) : 0;
    const isAwaited = isReady && report === undefined && failingMs < settings.nodeUnknownAfter;
    const fence = fenceOf(volume);
    const obeys = fence?.node === name && report?.fence === fence.id;
    const fencedMs = obeys ? heldMs(`fenced ${key} ${fence.id} ${offers.get(name)?.boot}`) : undefined;
    return { ...state, node: name, id: copy.id, report, failingMs, isAwaited, fencedMs };
  }

  const members = volumes.map((volume): Member => {
    const hasFault = ['Missing', 'Failed'].includes(volume.status?.data?.state ?? '');
    const replicas = replicasOf(volume.spec).map((copy) => observeReplica(volume, copy));
    return { volume, replicas, faultMs: hasFault ? heldMs(`fault ${metaOf(volume).uid}`) : 0 };
  });
  const fence = volumes.map(fenceOf).find(Boolean);
  const isObeyed = members.every(
    ({ volume, replicas }) => !fenceOf(volume) || replicas.some(({ fencedMs }) => fencedMs !== undefined),
  );
  const unobeyedMs = isObeyed ? 0 : heldMs(`unobeyed ${fence?.id}`);
  memory.sinceMs = holding;
  const pods = podsUsing(volumes, view);
  const claimed = new Set(pods.flatMap((pod) => claimedBy(pod, view.storageIndex)));
  const moves = context.informer(kinds.VolumeMove);
  return {
    node: primary,
    followsStore: context.reported.has(primary),
    sinceOfferMs: nowMs - (offers.get(primary)?.receivedAtMs ?? -Infinity),
    members,
    pods,
    podVolumes: [...claimed].filter((volume) => outlivesPods(volume, view.storageIndex)),
    isMoving: volumes.some((volume) => movesTaking(moves, metaOf(volume).uid).length > 0),
    unobeyedMs,
    nodeNamed: (name) => describeNode(context, name),
    whyPodsCannotRunOn: (name) => whyPodsCannotRunOn(context, pods, name),
    hasStoppedFor: (fence) => hasStoppedFor(offers, primary, fence),
  };
}
