import type { CopyPlace } from '../copies/records.ts';

export interface AttachedCopy {
  /** The folder that pods get, or for a block volume the device. */
  readonly path: string;
  readonly sizeEnforced: boolean;
  readonly pooled?: boolean;
}

/** An image in a pool, with room for one reflink of it. */
export interface TrackedImage {
  readonly clone: string;
  /** Makes the clone be the image as it is now. */
  renewClone(): Promise<void>;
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
  /** To `place.bytes`. It is `idle` when no pod has it. */
  grow?(place: CopyPlace, options: { idle: boolean }): Promise<void>;
  /** Fills `copy` with the volume as it is at one moment. The copy does not depend on the volume afterwards. */
  snapshot?(place: CopyPlace, copy: CopyPlace, signal: AbortSignal): Promise<void>;
  wipe(place: CopyPlace): Promise<void>;
}
