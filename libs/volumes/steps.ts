/**
 * The handlers that an agent has for its disks. Each takes a StepOrder as JSON and returns at once, so a leader can
 * repeat any of them: long work goes on in the agent, and the step only says how far it is.
 */
export const DISK_HANDLERS = {
  /** On the destination. Starts or joins a pass, and returns a PassReport. */
  copy: 'volume.copy',
  /** On the source. Gives the volume to no further pod, and returns the uids of those that still have it. */
  seal: 'volume.seal',
  unseal: 'volume.unseal',
  /** On either. Wipes the volume's second copy, and returns whether that is finished. */
  discard: 'volume.discard',
  /** Takes no order, and returns a VolumeUse for each uid. */
  measure: 'volume.measure',
  /** Takes a PoolOrder. */
  makePool: 'disks.make-pool',
} as const;

/** The refusal of a step that is ahead of the node's snapshot, and will soon succeed. */
export const NOT_YET = 'the node has not heard of this yet';

export interface StepOrder {
  /** The uids of the PersistentVolume and the VolumeMove. */
  readonly volume: string;
  readonly move: string;
  /** The volume's, as the leader has it. An agent whose snapshot shows another does nothing. */
  readonly generation: number;
  /** A new number starts a new pass. The final one is made against the sealed source. */
  readonly pass?: number | 'final';
  readonly bytesPerSecond?: number;
}

export interface PassReport {
  readonly done: boolean;
  readonly totalBytes: number;
  readonly checkedBytes: number;
  readonly sentBytes: number;
  readonly tookMs: number;
}

export interface VolumeUse {
  /** Without the holes of sparse files. For a block volume, all of it. */
  readonly usedBytes: number;
  /** Of the files written lately, which are likely to be read again while the pod is stopped. */
  readonly activeBytes: number;
}

export interface PoolOrder {
  readonly name: string;
  readonly disks: readonly string[];
}
