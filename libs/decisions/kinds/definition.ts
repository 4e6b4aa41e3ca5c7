import type { Message } from '@bufbuild/protobuf';
import type { Plan } from '../../../gen/berth/v1/plan_pb.ts';
import type { TenantScope } from '../../../gen/berth/v1/token_service_pb.ts';
import type { Health } from '../../model/health/health.ts';
import type { Field } from '../../model/resources/field.ts';
import type { AnyObject, Kind, ObjectOf } from '../../model/resources/kinds.ts';
import type { Role } from '../../model/tenants/roles.ts';
import type { Transaction } from '../../transport/store/operations.ts';
import type { NameForm } from '../admission/names.ts';
import type { KindStorage, Stored } from './kind-storage.ts';
import type { DeletionRequest, Draft, WriteRequest } from './requests.ts';

/**
 * All that is particular to one kind of resource. Everything but `kind` may be left out: such a kind is stored as it is
 * given, is deleted at once, has no health, and is closed to tenants.
 */
export interface KindDefinition<Item extends AnyObject = AnyObject> {
  readonly kind: Kind;

  /** Left out, a DNS subdomain. */
  readonly nameForm?: NameForm;
  /** Fills in defaults, in place, and records what is wrong at `root`. It needs no cluster, and is safe to repeat. */
  admit?(object: Item, root: Field, existing: Item | undefined): void;
  /** The same for the spec, after `admit`. A kind that has this refuses an object without a spec. */
  admitSpec?(spec: SpecOf<Item>, field: Field, existing: Item | undefined): void;
  /** Fields that keep the value that they were created with. */
  readonly immutable?: readonly FieldPath<Item>[];
  /** The checks and defaults that need the store. It is given all of a request's objects of this kind, after `admit`. */
  admitInCluster?(drafts: readonly Draft<Item>[], request: WriteRequest): void | Promise<void>;
  /** Set if only Berth creates objects of this kind. It is what a client that tries is told. */
  readonly whyNotCreatable?: string;
  /** The status of a new object. Left out, it has none until a controller writes one. */
  initialStatus?(sender: string): StatusOf<Item>;
  /** Left out, each object is one value in the kind's collection. */
  readonly storage?: KindStorage<Item>;

  /** A deletion only sets the deletionTimestamp. A controller removes the object, once it has cleaned up after it. */
  readonly needsCleanup?: boolean;
  /** The writes that delete one object, in place of the usual ones. It throws to refuse. */
  delete?(stored: Stored<Item>, request: DeletionRequest): Transaction | Promise<Transaction>;

  /** The roles that a tenant needs. Without one, that is for administrators alone. */
  readonly roles?: KindRoles;
  /** Whether the object has commands run in pods, so that whoever writes it must also be allowed to `exec`. */
  execsInPods?(object: Item): boolean;
  /** Which objects of a kind without namespaces a tenant sees. Left out, all. */
  visibleTo?(object: Item, scope: TenantScope): boolean;
  /** In place of `visibleTo`: a tenant sees the object while it has one of these namespaces. "*" stands for any tenant. */
  sharedWith?(object: Item): readonly string[];
  /** A viewer may not read this kind. */
  readonly hiddenFromViewers?: boolean;
  /** The object without what its reader may not see. `mayGet` tells whether the reader may get a resource anywhere. */
  redact?(object: Item, mayGet: (resource: string) => boolean): Item;
  /** What an object may not ask for in a tenant's namespace, whoever writes it. Pods' specs are checked for every kind. */
  confine?(draft: Draft<Item>, plan: Plan | undefined): void;
  /** A tenant may write one that has an owner, unless that is a Release. */
  readonly editableWhenOwned?: boolean;
  /** Whether the value at this path is kept out of a plan's list of changes. */
  isSecretField?(path: string): boolean;

  /** The terms under which a request's `find` finds the object. */
  indexTerms?(object: Item): readonly string[];
  /** A watch may keep to the objects on one node. */
  readonly selectableByNode?: boolean;

  health?(object: Item, nowMs: number): Health;
  /** What `get` shows between NAME and AGE. */
  readonly columns?: Columns<Item>;
  /** What `-o wide` adds. */
  readonly wideColumns?: Columns<Item>;
  /** The columns say what is wrong, so no line about health follows the row. */
  readonly columnsShowHealth?: boolean;
}

export function defineKind<Of extends Kind>(
  kind: Of,
  definition: Omit<KindDefinition<ObjectOf<Of>>, 'kind'>,
): KindDefinition {
  return { kind, ...definition } as KindDefinition;
}

type SpecOf<Item> = 'spec' extends keyof Item ? NonNullable<Item['spec']> : Message;
type StatusOf<Item> = Item extends { status?: infer Status } ? NonNullable<Status> : never;

/** A field of the object or of its spec: "provisioner", "spec.selector". */
type FieldPath<Item> =
  (keyof Item & string) | (Item extends { spec?: infer Spec } ? `spec.${keyof NonNullable<Spec> & string}` : never);

/** By heading. An empty cell shows as <none>. */
export type Columns<Item> = Readonly<Record<string, (object: Item) => string | number | undefined>>;

export interface KindRoles {
  /** One of the roles that an owner has in all of its namespaces, so that no read depends on a plan. */
  readonly read: 'view' | 'base';
  readonly write?: Role;
}

export const TENANTS_WRITE: KindRoles = { read: 'view', write: 'base' };
export const TENANTS_READ: KindRoles = { read: 'view' };
