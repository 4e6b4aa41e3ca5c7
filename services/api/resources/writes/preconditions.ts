import type { ObjectMeta } from '../../../../gen/berth/v1/meta_pb.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { storageOf } from '../../../../libs/decisions/kinds/definitions.ts';
import type { Stored } from '../../../../libs/decisions/kinds/kind-storage.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { describeLocated, type Located } from '../lookup.ts';

/** Fails as Aborted unless the stored object has the uid and the resourceVersion, of those that are given. */
export function checkPreconditions(
  located: Located,
  { uid, resourceVersion }: Pick<ObjectMeta, 'uid' | 'resourceVersion'>,
  stored: Stored,
  isAtVersion = metaOf(stored.object).resourceVersion === resourceVersion,
): void {
  function abort(what: string): never {
    throw new BerthError('Aborted', `${describeLocated(located)} ${what}; get it again`);
  }
  if (resourceVersion !== '' && !isAtVersion) abort(`has changed since version ${resourceVersion}`);
  if (uid !== '' && uid !== metaOf(stored.object).uid) abort('has been deleted and made again');
}

/**
 * An apply has preconditions only if it names a resourceVersion. It then conflicts only with a change to what clients
 * write, and a saved manifest brings back an object that is gone.
 */
export function checkApplyPreconditions(located: Located, metadata: ObjectMeta, stored: Stored | undefined): void {
  if (metadata.resourceVersion === '') return;
  if (stored) {
    const isUnchanged = storageOf(located.kind).isUnchangedSince(stored, metadata.resourceVersion);
    checkPreconditions(located, metadata, stored, isUnchanged);
  } else if (metadata.uid !== '') {
    // A copy with its uid is a change to that one object, which came too late.
    throw new BerthError('Aborted', `${describeLocated(located)} no longer exists`);
  }
}
