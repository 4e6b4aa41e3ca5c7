// What lists and watches share: which objects a call asks for and may see, and how they are read a page at a time.

import { toBinary } from '../../../../libs/basics/codec/codec.ts';
import { rangeOf } from '../../../../libs/basics/collections/sorted-map.ts';
import { invalid } from '../../../../libs/basics/errors/berth-error.ts';
import { definitionOf } from '../../../../libs/decisions/kinds/definitions.ts';
import { type AnyObject, type Kind, kindOf } from '../../../../libs/model/resources/kinds.ts';
import { splitKey } from '../../../../libs/model/resources/metadata.ts';
import { matchesSelector, parseSelector } from '../../../../libs/model/resources/selectors.ts';
import type { Caller } from '../../auth/credentials.ts';
import { redact } from '../../auth/redaction.ts';
import type { Api } from '../../context.ts';
import { openCache } from './attached.ts';
import { type CachedObject, type Cursor, endOf, expired } from './cache/history.ts';
import type { ObjectsByKey, WatchCache } from './cache/watch-cache.ts';
import { openVisibility, type ReadVisibility } from './visibility.ts';

/** Under the 4 MiB that gRPC clients accept by default, even with one more object of the largest size. */
export const RESPONSE_BYTES = 2 * 1024 * 1024;
/** A page ends early once this many objects have not matched, so that no call scans a whole collection. */
const MISMATCHES_MAX = 10_000;

export interface SelectionOptions {
  readonly kind: Kind;
  /** An attached cluster. Empty or left out, Berth's own. */
  readonly cluster?: string;
  /** Empty or left out, every namespace. */
  readonly namespace?: string;
  readonly name?: string;
  readonly labelSelector?: string;
  /** For pods: those on this node, or if it is empty, those that have none yet. */
  readonly node?: string;
  readonly signal: AbortSignal;
}

export interface ObjectSelection {
  readonly kind: Kind;
  readonly cache: WatchCache;
  readonly visibility: ReadVisibility;
  /** Every selected key starts with this. */
  readonly prefix: string;
  /** The revision of the cache's present state, as this caller is told it. */
  revision(): bigint;
  /** Whether the call asks for this state of an object. The caller may still not be allowed to see it. */
  matches(key: string, cached: CachedObject | undefined): cached is CachedObject;
  /** The object, without what the caller may not read of it. */
  show(cached: CachedObject): AnyObject;
}

export const encodedSize = (object: AnyObject): number => toBinary(kindOf(object).schema, object).length;

/** For a caller that is authorized. What it opens is held until the options' signal aborts. */
export async function openSelection(
  api: Api,
  caller: Caller,
  { kind, cluster = '', name = '', labelSelector = '', node, signal, ...options }: SelectionOptions,
  from: Cursor | undefined,
): Promise<ObjectSelection> {
  const selector = parseSelector(labelSelector);
  if (node !== undefined && !definitionOf(kind).selectableByNode) invalid('only pods can be watched by node');
  const namespace = kind.namespaced ? (options.namespace ?? '') : '';
  const prefix = kind.namespaced ? namespace && `${namespace}/${name}` : name;
  const visibility = await openVisibility(api, caller, { kind, namespace, from, signal });
  const cache = await openCache(api, kind, cluster, signal);
  function revision(): bigint {
    if (cache.revision() < visibility.minRevision) return visibility.minRevision;
    return cache.revision();
  }
  // The cache has just caught up, so this is not a replica that is behind: the revision is from another store.
  if (from && from.revision > revision()) throw expired(from);
  return {
    kind,
    cache,
    visibility,
    prefix,
    revision,
    show: (cached) => redact(caller, cached.object()),
    matches: (key, cached): cached is CachedObject =>
      cached !== undefined &&
      key.startsWith(prefix) &&
      (name === '' || splitKey(key).name === name) &&
      (node === undefined || cached.node === node) &&
      matchesSelector(selector, cached.labels),
  };
}

export interface PageQuery {
  /** The cache's state at `revision`. */
  readonly state: ObjectsByKey;
  readonly revision: bigint;
  readonly after: string;
  readonly limit: number;
}

function* visibleEntries({ kind, prefix, visibility }: ObjectSelection, { state, revision, after }: PageQuery) {
  if (!visibility.allowsReadingFrom(endOf(revision))) throw expired(endOf(revision));
  let entries = rangeOf(state, prefix, after);
  for (let next = entries.next(); !next.done; next = entries.next()) {
    const [key, cached] = next.value;
    if (!visibility.isUnchangedSince(revision, key)) throw expired(endOf(revision));
    if (visibility.isVisible(key, cached)) yield next.value;
    // The rest of this namespace is hidden too.
    else if (kind.namespaced) entries = rangeOf(state, prefix, `${splitKey(key).namespace}/\uffff`);
  }
}

/** `continueAfter` is set if there may be more. It is always a key that the caller may see. */
export function readPage(
  selection: ObjectSelection,
  query: PageQuery,
): { objects: AnyObject[]; continueAfter?: string } {
  const objects: AnyObject[] = [];
  let [bytes, mismatches, lastKey] = [0, 0, query.after];
  for (const [key, cached] of visibleEntries(selection, query)) {
    if (selection.matches(key, cached)) {
      if (objects.length >= query.limit || bytes >= RESPONSE_BYTES) return { objects, continueAfter: lastKey };
      const object = selection.show(cached);
      objects.push(object);
      bytes += encodedSize(object);
    } else if (++mismatches === MISMATCHES_MAX) return { objects, continueAfter: key };
    lastKey = key;
  }
  return { objects };
}
