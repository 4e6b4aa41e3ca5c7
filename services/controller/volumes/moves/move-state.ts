import type { MessageInitShape } from '@bufbuild/protobuf';
import type { MoveOrderSchema, PassReport } from '../../../../gen/berth/internal/v1/disk_steps_pb.ts';
import type { MovedVolume, VolumeMove, VolumeMoveStatus } from '../../../../gen/berth/v1/volume_move_pb.ts';
import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import type { Logger } from '../../../../libs/basics/process/logger.ts';
import type { PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { isMoveOver } from '../../../../libs/model/volumes/moves.ts';
import type { Transaction } from '../../../../libs/transport/store/operations.ts';
import type { Disruptions } from '../../disruption/disruptions.ts';
import { isSilent } from '../../nodes/node-status.ts';
import type { StorageContext } from '../storage-context.ts';
import type { RunDiskStep } from './agent-steps.ts';
import { podsUsing } from './move-group.ts';

const WAIT_MS = 250;

export interface MoveContext extends StorageContext {
  readonly disruptions: Disruptions;
  readonly runStep: RunDiskStep;
  readonly moveLog: Logger;
}

/** What the leader keeps in memory about a move. Losing it costs time, never data. */
export interface MoveMemory {
  readonly uid: string;
  /** An earlier leader began the move, and has counted what was sent until now. */
  readonly isInherited: boolean;
  /** The volumes that the pass under way has finished with, by uid. */
  readonly finished: Map<string, PassReport>;
  /** For each volume's uid, the total bytes sent, as the destination last reported it. */
  readonly sentBytes: Map<string, number>;
  /** How long the latest passes took. */
  passesMs: number[];
  /** How many of the destinations that were chosen have refused the reservation. */
  refusals?: number;
  stoppedAtMs?: number;
  verifyingSinceMs?: number;
  switchedAtMs?: number;
  failing?: { readonly sinceMs: number; count: number; isTransient: boolean };
}

export interface MoveState {
  readonly move: VolumeMove;
  readonly status: VolumeMoveStatus;
  readonly memory: MoveMemory;
  readonly context: MoveContext;
}

/** What one run of a phase calls for. The status and the writes are committed in one transaction. */
export interface PhaseResult {
  readonly status?: Partial<VolumeMoveStatus>;
  readonly writes?: Transaction;
  /** These pods are stopped in the same transaction, if their budgets allow. */
  readonly evicts?: () => PodRecord[];
  /** The cancellation came too late. It is cleared, so that it cannot take effect later. */
  readonly clearsCancel?: boolean;
  readonly waitMs?: number;
}

export const waiting = (message: string, waitMs = WAIT_MS): PhaseResult => ({ status: { message }, waitMs });
export const enter = (phase: string, rest: Partial<VolumeMoveStatus> = {}): PhaseResult => ({
  status: { phase, ...rest },
});

/** The moves that have left Pending and are not over. */
export function movesUnderWay({ informer }: StorageContext): VolumeMove[] {
  return [...informer(kinds.VolumeMove).items.values()].filter((move) => move.status?.source && !isMoveOver(move));
}

export function storedVolume({ context }: MoveState, { name, uid }: MovedVolume): PersistentVolume | undefined {
  const volume = context.view.storageIndex.volumes.get(name);
  return volume?.metadata?.uid === uid ? volume : undefined;
}

export const volumesOf = (state: MoveState): PersistentVolume[] =>
  state.status.volumes.flatMap((each) => storedVolume(state, each) ?? []);
/** The first of its volumes that a failover has taken from where the move left it, after so many switches. */
export function failedOver(state: MoveState, switches: 0 | 1): PersistentVolume | undefined {
  return state.status.volumes
    .flatMap((each) => {
      const volume = storedVolume(state, each);
      return volume?.spec && volume.spec.dataGeneration > each.dataGeneration + switches ? volume : [];
    })
    .at(0);
}

export const podsOf = (state: MoveState): PodRecord[] => podsUsing(volumesOf(state), state.context.view);
export const podsOnSource = (state: MoveState): PodRecord[] =>
  podsOf(state).filter(({ node }) => node === state.status.source);
export const isInCluster = ({ context }: MoveState, node: string): boolean =>
  context.informer(kinds.Node).items.has(node);
export const isNodeSilent = ({ context }: MoveState, node: string): boolean =>
  isSilent(context.informer(kinds.Node).items.get(node));

/** A move within a node takes disk images into the node's pool. It makes no switch, and the generation stays. */
export const isWithinNode = ({ status }: MoveState): boolean => status.source === status.destination;

export function orderFor({ move }: MoveState, volume: MovedVolume): MessageInitShape<typeof MoveOrderSchema> {
  return { volume: volume.uid, move: metaOf(move).uid, generation: volume.dataGeneration };
}
