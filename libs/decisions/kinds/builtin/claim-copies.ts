import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { defaultClassOf } from '../../../model/volumes/classes.ts';
import { asksAnewForReplicas, type ClaimLike, checkClassHasReplicas } from '../../admission/copies.ts';
import type { WriteRequest } from '../requests.ts';

/** A claim or a claim template of a request, and its stored self. */
export interface ClaimDraft {
  readonly object: ClaimLike;
  readonly existing: ClaimLike | undefined;
  readonly root: Field;
}

/** Refuses copies that a claim's class cannot have. If the class does not exist yet, `why` says so later. */
export async function checkCopiesAgainstClasses(drafts: readonly ClaimDraft[], request: WriteRequest): Promise<void> {
  const asking = drafts.filter(
    ({ object, existing, root }) => !root.isRefused && asksAnewForReplicas(object, existing),
  );
  if (asking.length === 0) return;
  const classes = new Map([
    ...(await request.informer(kinds.StorageClass)).items,
    ...request.declared(kinds.StorageClass),
  ]);
  for (const { object, root } of asking) {
    const name = object.spec?.storageClassName;
    const storageClass = name === undefined ? defaultClassOf(classes.values()) : classes.get(name);
    if (storageClass) checkClassHasReplicas(storageClass, root);
  }
}
