// What the plans for replicas and failovers are decided from.

import type { ReplicaReport } from '../../../../gen/berth/internal/v1/replication_pb.ts';
import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import type { PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import type { ControllerEvent } from '../../context.ts';
import type { ReplicaState } from './replica-state.ts';

export interface GroupNode {
  readonly exists: boolean;
  /** It exists and has not been declared silent. */
  readonly isReady: boolean;
  /** It is ready, and not on its way to being declared silent. */
  readonly isHeard: boolean;
  /** Counted only while this leader could have heard it. Infinity once it has been deleted. */
  readonly silentMs: number;
  readonly isCordoned: boolean;
  /** A drain is taking its data away. */
  readonly isDraining: boolean;
  readonly rack: string | undefined;
}

export interface Replica extends ReplicaState {
  readonly node: string;
  readonly id: string;
  readonly report: ReplicaReport | undefined;
  /** How long it has been Failed, or left out of its node's reports. */
  readonly failingMs: number;
  /** Its node may not have had the time to report on it to this leader. */
  readonly isAwaited: boolean;
  /** How long this leader has seen its node obey the volume's fence, with no restart of that agent. */
  readonly fencedMs: number | undefined;
}

export interface Member {
  readonly volume: PersistentVolume;
  readonly replicas: readonly Replica[];
  /** How long its primary copy has been Missing or Failed. */
  readonly faultMs: number;
}

/** The volumes of one node that have the same `replication.group`. */
export interface ReplicaGroup {
  /** The primary copies' node. */
  readonly node: string;
  /** Since that node's last offer, or Infinity if this process has had none. */
  readonly sinceOfferMs: number;
  /** False after a restore, until that node has reported. Its lease may rest on replicas that the store does not know. */
  readonly followsStore: boolean;
  readonly members: readonly Member[];
  /** Placed or not, but not ended. */
  readonly pods: readonly PodRecord[];
  /** The volumes that those pods need and that outlive them, whether or not they are members. */
  readonly podVolumes: readonly PersistentVolume[];
  /** A move is under way, which may be filling one of the replicas. */
  readonly isMoving: boolean;
  /** How long a fence has stood without its replica's node saying that it obeys. */
  readonly unobeyedMs: number;
  nodeNamed(name: string): GroupNode;
  /** Why the node's labels, taints or runtimes rule out one of the pods, if they do. */
  whyPodsCannotRunOn(node: string): string | undefined;
  hasStoppedFor(fence: string): boolean;
}

export interface VolumeEvent extends ControllerEvent {
  readonly volume: PersistentVolume;
}

export const replicaOn = ({ replicas }: Member, node: string): Replica | undefined =>
  replicas.find((each) => each.node === node);

export const isPrimaryReady = ({ node, nodeNamed }: ReplicaGroup, { volume }: Member): boolean =>
  nodeNamed(node).isHeard && volume.status?.data?.state === 'Ready';
