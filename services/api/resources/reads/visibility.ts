import type { Namespace } from '../../../../gen/berth/v1/cluster_pb.ts';
import { definitionOf } from '../../../../libs/decisions/kinds/definitions.ts';
import { type Kind, kinds } from '../../../../libs/model/resources/kinds.ts';
import { splitKey } from '../../../../libs/model/resources/metadata.ts';
import { reaches } from '../../../../libs/model/tenants/namespaces.ts';
import { access, attachedClusterAccess } from '../../auth/access.ts';
import type { Caller } from '../../auth/credentials.ts';
import { visibilityFor } from '../../auth/tenant-access.ts';
import type { Api } from '../../context.ts';
import { type CachedObject, type Cursor, completedAt, endOf, type ObjectChange } from './cache/history.ts';

export function authorizeRead(
  api: Api,
  caller: Caller,
  verb: 'get' | 'list' | 'watch',
  { kind, cluster = '', ...target }: { kind: Kind; cluster?: string; namespace?: string; name?: string },
): Promise<void> {
  return api.authorizeAll(caller, [...attachedClusterAccess(cluster), access(verb, kind.collection, target)]);
}

/**
 * What a caller may see of a kind, now and in its history.
 *
 * A tenant sees what is in the namespaces that it has now, but a namespace's name may have been another tenant's a moment
 * ago. History from before the tenant gained or lost a namespace could reveal that tenant's objects, or leave the reader
 * with objects whose deletion it is never shown. Such history counts as expired.
 */
export interface ReadVisibility {
  /**
   * The namespaces' revision when the call began. A kind's own revision may be older than the last change of a namespace,
   * and would then be expired at once, so a tenant is given the later of the two.
   */
  readonly minRevision: bigint;
  /** Call it after reading from the kind's cache, and before the methods below, so that they know as much as it did. */
  catchUp(): Promise<void>;
  isVisible(key: string, cached: CachedObject): boolean;
  /** Whether the caller may read on from this cursor. */
  allowsReadingFrom(cursor: Cursor): boolean;
  /** Whether `isVisible` holds for the state that this key had at a past revision. */
  isUnchangedSince(revision: bigint, key: string): boolean;
}

const EVERYTHING: ReadVisibility = {
  minRevision: 0n,
  catchUp: async () => {},
  isVisible: () => true,
  allowsReadingFrom: () => true,
  isUnchangedSince: () => true,
};

interface VisibilityOptions {
  readonly kind: Kind;
  /** Empty for all of them. */
  readonly namespace: string;
  /** Where the caller reads from, if not from now. */
  readonly from: Cursor | undefined;
  readonly signal: AbortSignal;
}

/** Call it before the kind's cache catches up, which then includes all changes up to `minRevision`. */
export async function openVisibility(
  api: Api,
  caller: Caller,
  { kind, namespace, from, signal }: VisibilityOptions,
): Promise<ReadVisibility> {
  const { scope } = caller;
  if (scope === undefined) return EVERYTHING;
  const [visible, namespaces] = await Promise.all([
    visibilityFor(api, caller, kind),
    api.caches.open(kinds.Namespace, '', signal),
  ]);
  const common = {
    ...EVERYTHING,
    minRevision: namespaces.revision(),
    isVisible: (key: string, { object }: CachedObject) => visible(key, object),
  };
  // Who sees such an object does not depend on who has a namespace.
  if (!kind.namespaced && !definitionOf(kind).sharedWith) return common;

  /** By namespace, the last revision at which the tenant gained or lost it. */
  const changedAt = new Map<string, bigint>();
  let earliestAllowed = 0n;
  const isReached = (cached?: CachedObject): boolean => reaches(scope, cached?.object() as Namespace | undefined);

  function onChanges(changes: readonly ObjectChange[]): void {
    for (const { key, previous, next, revision } of changes) {
      if (isReached(previous) === isReached(next) || (namespace !== '' && key !== namespace)) continue;
      changedAt.set(key, revision);
      // A namespace is empty when it is created or removed. One that changes owner brings objects into view or takes them
      // out of it, and no event in their own history says so.
      if ((previous && next) || !kind.namespaced) earliestAllowed = revision;
    }
  }

  function onReset(): void {
    earliestAllowed = namespaces.source.position().revision;
  }

  if (from) {
    const start = endOf(completedAt(from));
    if (namespaces.history().reaches(start)) onChanges(namespaces.history().after(start));
    else onReset();
  }
  namespaces.subscribe({ onChanges, onReset }, signal);
  return {
    ...common,
    catchUp: namespaces.source.catchUp,
    allowsReadingFrom: (cursor) => completedAt(cursor) >= earliestAllowed,
    isUnchangedSince: (revision, key) => (changedAt.get(splitKey(key).namespace) ?? 0n) <= revision,
  };
}
