import type { ClaimTemplate } from '../../../gen/berth/v1/pod_pb.ts';
import type { StorageClass } from '../../../gen/berth/v1/volume_pb.ts';
import { mountsSnapshot, requestedBytes } from '../volumes/claims.ts';
import { defaultClassOf } from '../volumes/classes.ts';
import { copiesAskedBy } from '../volumes/replication.ts';

export type StorageClasses = ReadonlyMap<string, StorageClass>;

/** What one object asks of a claim. */
export interface ClaimUsage {
  readonly bytes: number;
  readonly copies: number;
}

function classNamed(name: string | undefined, classes: StorageClasses): StorageClass | undefined {
  return name === undefined ? defaultClassOf(classes.values()) : classes.get(name);
}

export function usageOfClaim(claim: Pick<ClaimTemplate, 'metadata' | 'spec'>, classes: StorageClasses): ClaimUsage {
  const { spec } = claim;
  const asked = spec && mountsSnapshot(spec) ? 1 : copiesAskedBy(claim, classNamed(spec?.storageClassName, classes));
  return { bytes: requestedBytes(spec), copies: asked ?? 1 };
}

/** Of an app or an add-on. */
export function copiesOfStorage(
  storage: { copies: number; storageClassName: string },
  classes: StorageClasses,
): number {
  return storage.copies || (copiesAskedBy(undefined, classNamed(storage.storageClassName || undefined, classes)) ?? 1);
}

/** Objects that name the same claim can raise its size and its copies separately, so each is taken at its most. */
export function mostOf(one: ClaimUsage, other: ClaimUsage = one): ClaimUsage {
  return { bytes: Math.max(one.bytes, other.bytes), copies: Math.max(one.copies, other.copies) };
}
