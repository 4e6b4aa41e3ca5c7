// How a class, a claim or a claim template may ask for copies.

import type { ClaimTemplate } from '../../../gen/berth/v1/pod_pb.ts';
import type { StorageClass } from '../../../gen/berth/v1/volume_pb.ts';
import { parseDurationMs } from '../../basics/process/settings.ts';
import { quote } from '../../basics/text/wording.ts';
import type { Field } from '../../model/resources/field.ts';
import { metaOf } from '../../model/resources/metadata.ts';
import { mountsSnapshot } from '../../model/volumes/claims.ts';
import { type VolumeType, volumeTypeOf } from '../../model/volumes/classes.ts';
import { COPIES_ANNOTATION, COPIES_MAX, copiesAskedBy, replicationFor } from '../../model/volumes/replication.ts';
import { malformedParameters, whyTypeHasOneCopy } from '../../model/volumes/replication-parameters.ts';

export type ClaimLike = Pick<ClaimTemplate, 'metadata' | 'spec'>;

const annotationOf = (claim: ClaimLike | undefined): string | undefined =>
  claim?.metadata?.annotations[COPIES_ANNOTATION];
const annotationField = (root: Field): Field => root.at('metadata.annotations').item(COPIES_ANNOTATION);

function whyNotCopies(text: string): string | undefined {
  if (/^[1-9]$/.test(text) && Number(text) <= COPIES_MAX) return undefined;
  return `must be a whole number from 1 to ${COPIES_MAX}, which counts the primary copy, not ${quote(text)}`;
}

function parameterProblems(storageClass: StorageClass, type: VolumeType): { key: string; problem: string }[] {
  const { copies = '1', maxCopyAge } = storageClass.parameters;
  const ofCopies = whyNotCopies(copies) ?? (copies === '1' ? undefined : whyTypeHasOneCopy(type));
  const problems = malformedParameters(storageClass.parameters);
  if (problems.length === 0 && maxCopyAge) {
    const { intervalMilliseconds } = replicationFor(storageClass, 1, '');
    const problem = 'must be longer than copyInterval, or no replica would be new enough to take over';
    if (parseDurationMs(maxCopyAge) <= intervalMilliseconds) problems.push({ key: 'maxCopyAge', problem });
  }
  return ofCopies ? [{ key: 'copies', problem: ofCopies }, ...problems] : problems;
}

/** A stored class's parameters cannot change, so it is only warned of what Berth 0.1 let it have. */
export function checkReplicationParameters(
  storageClass: StorageClass,
  field: Field,
  { type, isStored }: { type: VolumeType; isStored: boolean },
): void {
  for (const { key, problem } of parameterProblems(storageClass, type)) {
    if (isStored) field.item(key).warn(problem);
    else field.item(key).refuse(problem);
  }
  const { parameters } = storageClass;
  if (type !== 'Directory' || parameters.failover === 'Automatic') return;
  for (const key of ['failoverLease', 'maxCopyAge']) {
    if (parameters[key] !== undefined) field.item(key).warn('is ignored without failover: Automatic');
  }
}

/** Checks the annotation if it is new or has changed, so that a claim of Berth 0.1 can still be edited. */
export function checkCopiesAnnotation(
  claim: ClaimLike,
  root: Field,
  { before, isEphemeral = false }: { before?: ClaimLike; isEphemeral?: boolean },
): void {
  const text = annotationOf(claim);
  if (text === undefined || text === '1' || text === annotationOf(before)) return;
  const problem =
    whyNotCopies(text) ??
    (isEphemeral ? 'an ephemeral volume goes with its pod, so it has one copy' : undefined) ??
    (claim.spec && mountsSnapshot(claim.spec) ? 'a claim that mounts a snapshot in place has one copy' : undefined);
  if (problem) annotationField(root).refuse(problem);
}

/**
 * A manifest on disk knows nothing of `berth volume copies`, and applying it must not discard the replicas. An edited
 * copy of the stored claim, which has a resourceVersion, means what it leaves out.
 */
export function keepCopiesAnnotation({ metadata }: ClaimLike, before: ClaimLike | undefined): void {
  const stored = annotationOf(before);
  if (stored !== undefined && metadata && !metadata.resourceVersion) metadata.annotations[COPIES_ANNOTATION] ??= stored;
}

export function asksAnewForReplicas(claim: ClaimLike, before: ClaimLike | undefined): boolean {
  return (copiesAskedBy(claim) ?? 1) > 1 && annotationOf(claim) !== annotationOf(before);
}

/** For a claim or template that `asksAnewForReplicas`. */
export function checkClassHasReplicas(storageClass: StorageClass, root: Field): void {
  const type = volumeTypeOf(storageClass);
  const [malformed] = malformedParameters(storageClass.parameters);
  const cannot =
    (type ? whyTypeHasOneCopy(type) : `its volumes are made by ${storageClass.provisioner}`) ??
    (malformed && `its ${malformed.key} ${malformed.problem}`);
  if (cannot) annotationField(root).refuse(`must be 1 with the class ${metaOf(storageClass).name}: ${cannot}`);
}
