import { Action, type Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import type { Namespace } from '../../../gen/berth/v1/cluster_pb.ts';
import { check, type Transaction } from '../../transport/store/operations.ts';
import { allKinds, kinds } from './kinds.ts';
import { metaOf, revisionOf, splitKey } from './metadata.ts';

export const namespacedCollections: ReadonlySet<string> = new Set(
  allKinds.flatMap(({ namespaced, collection }) => (namespaced ? collection : [])),
);

/** No key ever has this revision. */
const NEVER = 2n ** 63n;

/** Whether objects may be created in the namespace. */
export function isOpen(namespace: Namespace | undefined): namespace is Namespace {
  return namespace !== undefined && !metaOf(namespace).deletionTimestamp;
}

/**
 * A precondition for a write that creates an object: the namespace was open when it was read, and has not changed
 * since. Without it the object could outlive its namespace, and pass to the next owner of that name.
 */
export function checkNamespace(name: string, namespace: Namespace | undefined): Operation {
  const ifRevision = isOpen(namespace) ? revisionOf(namespace) : NEVER;
  return check({ collection: kinds.Namespace.collection, key: name, ifRevision });
}

/**
 * The namespaces for which a transaction needs `checkNamespace`. A precondition on an existing object in the namespace
 * is enough, since a namespace is removed only when it is empty.
 */
export function uncheckedNamespaces(transaction: Transaction): string[] {
  const [filled, reliedOn] = [new Set<string>(), new Set<string>()];
  for (const { action, collection, key, ifRevision } of transaction) {
    if (!namespacedCollections.has(collection)) continue;
    if (ifRevision) reliedOn.add(splitKey(key).namespace);
    else if (action === Action.PUT) filled.add(splitKey(key).namespace);
  }
  return [...filled].filter((name) => !reliedOn.has(name));
}
