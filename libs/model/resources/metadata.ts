import { randomUUID } from 'node:crypto';
import { create, type Message, type MessageInitShape } from '@bufbuild/protobuf';
import {
  type Condition,
  ConditionSchema,
  type ObjectMeta,
  ObjectMetaSchema,
  type OwnerReference,
  OwnerReferenceSchema,
} from '../../../gen/berth/v1/meta_pb.ts';
import { type AnyObject, kindOf } from './kinds.ts';

const NO_METADATA = Object.freeze(create(ObjectMetaSchema));

export function metaOf(object: { metadata?: ObjectMeta }): ObjectMeta {
  return object.metadata ?? NO_METADATA;
}

/** "namespace/name", or the name alone for a kind without namespaces. */
export function keyOf({ namespace, name }: { namespace: string; name: string }): string {
  return namespace === '' ? name : `${namespace}/${name}`;
}

export function splitKey(key: string): { namespace: string; name: string } {
  const slash = key.indexOf('/');
  return { namespace: slash < 0 ? '' : key.slice(0, slash), name: key.slice(slash + 1) };
}

/** The key of the object called `name` in the same namespace as `object`. */
export function siblingKey(object: AnyObject, name: string): string {
  return keyOf({ namespace: metaOf(object).namespace, name });
}

/** The store revision an object was read at, or 0 for one that is not stored. */
export function revisionOf(object: AnyObject | undefined): bigint {
  return BigInt(object?.metadata?.resourceVersion ?? 0);
}

/** Compares the uid too, since an object that is recreated under its old name starts again at generation 1. */
export function hasSameSpec(one: AnyObject | undefined, other: AnyObject | undefined): boolean {
  return one?.metadata?.uid === other?.metadata?.uid && one?.metadata?.generation === other?.metadata?.generation;
}

/** A service that changes a spec raises the generation itself, as api does on an apply. */
export function withNextGeneration<Item extends AnyObject>(object: Item): Item {
  const metadata = metaOf(object);
  return { ...object, metadata: { ...metadata, generation: metadata.generation + 1 } };
}

export function timestamp(epochMs: number = Date.now()): string {
  return new Date(epochMs).toISOString();
}

/** Metadata for an object about to be stored for the first time. */
export function newMetadata(init: MessageInitShape<typeof ObjectMetaSchema>): ObjectMeta {
  return { ...create(ObjectMetaSchema, init), uid: randomUUID(), generation: 1, creationTimestamp: timestamp() };
}

export function ownerReferenceTo(owner: AnyObject): OwnerReference {
  const { name: kind, apiVersion } = kindOf(owner);
  const { name, uid } = metaOf(owner);
  return create(OwnerReferenceSchema, { apiVersion, kind, name, uid, controller: true });
}

export function controllerOf(metadata: ObjectMeta): OwnerReference | undefined {
  return metadata.ownerReferences.find((owner) => owner.controller);
}

export function isOwnedBy(object: AnyObject, owner: AnyObject): boolean {
  return controllerOf(metaOf(object))?.uid === metaOf(owner).uid;
}

export function findCondition(conditions: readonly Condition[] | undefined, type: string): Condition | undefined {
  return conditions?.find((condition) => condition.type === type);
}

/** A copy with the condition of this type set. Its transition time moves only when its status does. */
export function withCondition(
  conditions: readonly Condition[] | undefined,
  next: { type: string; status: 'True' | 'False' | 'Unknown'; reason?: string; message?: string },
  now: string = timestamp(),
): Condition[] {
  const previous = findCondition(conditions, next.type);
  const lastTransitionTime = previous?.status === next.status ? previous.lastTransitionTime : now;
  const condition = create(ConditionSchema, { ...next, lastTransitionTime });
  const all = conditions ?? [];
  return previous ? all.map((each) => (each === previous ? condition : each)) : [...all, condition];
}

/** Reads a map whose keys users choose, where "constructor" must not find Object's. */
export function own<Value>(map: Readonly<Record<string, Value>>, key: string): Value | undefined {
  return Object.hasOwn(map, key) ? map[key] : undefined;
}

/** Undefined if the object has none yet, or its kind never has. */
export function statusOf(object: (AnyObject & { status?: Message }) | undefined): Message | undefined {
  return object?.status;
}
