import assert from 'node:assert';
import type { Health } from '../../model/health/health.ts';
import { type AnyObject, allKinds, type Kind, kindOf } from '../../model/resources/kinds.ts';
import { markDeleted, removeObject } from '../../model/resources/object-operations.ts';
import type { Transaction } from '../../transport/store/operations.ts';
import * as all from './builtin/all.ts';
import type { KindDefinition } from './definition.ts';
import { type KindStorage, plainStorage } from './kind-storage.ts';

const definitions = new Map(Object.values(all).map((definition) => [definition.kind, definition]));

export function definitionOf(kind: Kind): KindDefinition {
  return definitions.get(kind) ?? assert.fail(`${kind.name} has no definition; run "npm run generate"`);
}

export function storageOf(kind: Kind): KindStorage {
  return definitionOf(kind).storage ?? plainStorage(kind);
}

export const kindsWithHealth: readonly Kind[] = allKinds.filter((kind) => definitionOf(kind).health);

/** From the object alone, so whoever may read it gets the same answer. Undefined for a kind that has no health. */
export function healthOf(object: AnyObject, nowMs = Date.now()): Health | undefined {
  return definitionOf(kindOf(object)).health?.(object, nowMs);
}

/** The usual deletion of any object but a pod, with no checks. Empty when the object is marked already. */
export function deleteOrMark(object: AnyObject): Transaction {
  return definitionOf(kindOf(object)).needsCleanup ? markDeleted(object) : [removeObject(object)];
}
