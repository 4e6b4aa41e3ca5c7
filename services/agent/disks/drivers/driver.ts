import type { Place } from '../copies/records.ts';

export interface Attached {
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
export interface Driver {
  /** Fails unless nothing is in the place. */
  checkVacant(place: Place): Promise<void>;
  /** Makes an empty volume, over whatever an earlier try left. */
  create(place: Place): Promise<void>;
  /** Finds the data and mounts it. It makes nothing. */
  attach(place: Place): Promise<Attached>;
  /** The image or device that holds it, unless it is a folder. */
  deviceOf(place: Place): Promise<string | undefined>;
  /** To `place.bytes`. It is `idle` when no pod has it. */
  grow?(place: Place, options: { idle: boolean }): Promise<void>;
  /** Fills `copy` with the volume as it is at one moment. The copy does not depend on the volume afterwards. */
  snapshot?(place: Place, copy: Place, signal: AbortSignal): Promise<void>;
  wipe(place: Place): Promise<void>;
}
