import type { CopyPlace, CopyRecord } from '../copies/records.ts';

export interface AttachedCopy {
  /** The folder that pods get, or for a block volume the device. */
  readonly path: string;
  readonly sizeEnforced: boolean;
  readonly pooled?: boolean;
}

/** How a volume whose file system has failed is taken off its disk, so that it can be checked and mounted again. */
export interface Remounting {
  /** False if mounting this volume again cannot help. Fails with the reason if the repair has to wait. */
  canHelp(record: CopyRecord): Promise<boolean>;
  detach(place: CopyPlace): Promise<void>;
}

/** One type of volume. Every method can be repeated after a crash, and fails as NotFound when the disk is absent. */
export interface VolumeDriver {
  /** Fails unless nothing is in the place. */
  checkVacant(place: CopyPlace): Promise<void>;
  /** Makes an empty volume, over whatever an earlier try left. */
  create(place: CopyPlace): Promise<void>;
  /** Finds the data and mounts it. It makes nothing. */
  attach(place: CopyPlace): Promise<AttachedCopy>;
  /** The image or device that holds it, unless it is a folder. */
  deviceOf(place: CopyPlace): Promise<string | undefined>;
  /** Grows the volume to `place.bytes`. It is `idle` when no pod has it. */
  grow?(place: CopyPlace, options: { idle: boolean }): Promise<void>;
  /** Fills `copy` with the volume as it is at one moment. The copy does not depend on the volume afterwards. */
  snapshot?(place: CopyPlace, copy: CopyPlace, signal: AbortSignal): Promise<void>;
  wipe(place: CopyPlace): Promise<void>;
  /** Left out by a type whose file system Berth does not mount, and so cannot repair. */
  readonly remounting?: Remounting;
  /** Allocates the blocks that the volume lacks, because it is sparse or a discard gave them away. */
  keepAllocated?(place: CopyPlace): Promise<void>;
  /** Frees the clone, and whatever else a move has left beside the volume. Not while a clone is charged. */
  untrack?(place: CopyPlace): Promise<void>;
}
