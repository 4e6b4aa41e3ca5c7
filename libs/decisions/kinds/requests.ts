// What the resource core gives to a kind's definition during a write or a deletion.

import type { Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import type { Cidr } from '../../basics/net/ipv4.ts';
import type { Ranges } from '../../model/network/ranges.ts';
import type { Field } from '../../model/resources/field.ts';
import type { AnyObject, Kind, ObjectOf } from '../../model/resources/kinds.ts';
import type { Plans } from '../../model/tenants/plans.ts';
import type { Informer } from '../../transport/feed/informer.ts';
import type { Store } from '../../transport/store/store.ts';

/** One object of a write. Admission changes it in place. */
export interface Draft<Item extends AnyObject = AnyObject> {
  readonly kind: Kind;
  readonly key: string;
  readonly object: Item;
  readonly existing: Item | undefined;
  /** Where its problems are recorded. */
  readonly root: Field;
  /** Writes that must land with it. Drafts may share one. */
  readonly guards: Operation[];
}

export const isRefused = (drafts: readonly Draft[]): boolean => drafts.some(({ root }) => root.isRefused);

/** The stored objects of any kind but Pod, as of the call or later. A kind is followed from its first use. */
export interface KindCaches {
  informer<Of extends Kind>(kind: Of): Promise<Informer<ObjectOf<Of>>>;
  /** Those that have any of these among their `indexTerms`, in order of key. It scans no collection. */
  find<Of extends Kind>(kind: Of, terms: readonly string[]): Promise<ObjectOf<Of>[]>;
}

export interface WriteRequest extends KindCaches {
  readonly store: Store;
  /** False for an administrator. */
  readonly isFromTenant: boolean;
  /** The request's own objects of a kind, by key. */
  declared<Of extends Kind>(kind: Of): ReadonlyMap<string, ObjectOf<Of>>;
  /** Those of the named objects that would exist after the request, as they would then be. */
  getAfterwards<Of extends Kind>(kind: Of, keys: Iterable<string>): Promise<ReadonlyMap<string, ObjectOf<Of>>>;
  /** As they would be after the request. */
  plans(): Promise<Plans>;
  /** The tenant that owns the draft's namespace. Empty for one of the administrators' namespaces. */
  tenantOf(draft: Draft): string;
  /** Fills in a new Network's ranges, from this server's settings or else around its routes and `avoided`. */
  completeRanges(given: Ranges, avoided: readonly Cidr[]): Promise<Ranges>;
}

export interface DeletionOptions {
  readonly force?: boolean;
  readonly deleteData?: boolean;
  readonly gracePeriodSeconds?: number;
}

export interface DeletionRequest extends KindCaches, DeletionOptions {
  readonly store: Store;
  /** Whether the same request deletes the object of this kind and key. */
  deletes(kind: Kind, key: string): boolean;
}

export type WriteVerb = 'apply' | 'create' | 'update' | 'patch';
