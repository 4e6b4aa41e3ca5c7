// Apply, create, update, patch and the update of a status, for any transport. Each authorizes its caller.

import { fromBinary, toBinary } from '../../../../libs/basics/codec/codec.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { storageOf } from '../../../../libs/decisions/kinds/definitions.ts';
import type { Stored } from '../../../../libs/decisions/kinds/kind-storage.ts';
import type { WriteVerb } from '../../../../libs/decisions/kinds/requests.ts';
import { admitStatus } from '../../../../libs/decisions/kinds/status.ts';
import { Field, type FieldProblem } from '../../../../libs/model/resources/field.ts';
import { type AnyObject, kindOf } from '../../../../libs/model/resources/kinds.ts';
import { metaOf, splitKey } from '../../../../libs/model/resources/metadata.ts';
import { access, fenceAccess } from '../../auth/access.ts';
import type { Caller } from '../../auth/credentials.ts';
import { redact } from '../../auth/redaction.ts';
import { storedFence } from '../../cluster/lease-service.ts';
import type { Api } from '../../context.ts';
import { backOff } from '../conflicts.ts';
import { type Located, locate, lookUp, notFound } from '../lookup.ts';
import type { Submission } from './admission.ts';
import type { PlannedDraft, WriteOptions } from './commit.ts';
import { checkObjectSize } from './plan.ts';
import { checkPreconditions } from './preconditions.ts';
import { write } from './write.ts';

export interface WriteResult {
  /** As it is now stored. Missing when one of the problems refused the write. */
  readonly object?: AnyObject;
  readonly problems: FieldProblem[];
}

function submit(object: AnyObject, index = 0): Submission {
  const kind = kindOf(object);
  // Admission writes into a copy: if the write is tried again, its defaults must not pass for the caller's choices.
  return {
    ...locate(kind, metaOf(object)),
    index,
    wanted: () => fromBinary(kind.schema, toBinary(kind.schema, object)),
  };
}

export function apply(
  api: Api,
  caller: Caller,
  objects: readonly AnyObject[],
  options: WriteOptions,
): Promise<PlannedDraft[]> {
  return write(api, caller, 'apply', objects.map(submit), options);
}

/** Read back, since only the store knows the new resourceVersion. An object that is gone already is shown as planned. */
async function resultOf(
  { store }: Api,
  caller: Caller,
  located: Located,
  planned: AnyObject,
  { dryRun }: WriteOptions,
): Promise<AnyObject> {
  const [stored] = dryRun ? [] : await lookUp(store, [located]);
  return redact(caller, stored && metaOf(stored.object).uid === metaOf(planned).uid ? stored.object : planned);
}

async function writeOne(
  api: Api,
  caller: Caller,
  verb: Exclude<WriteVerb, 'apply'>,
  submission: Submission,
  options: WriteOptions,
): Promise<WriteResult> {
  const { namespace, name } = splitKey(submission.key);
  // Before anything is read, so that no refusal tells whether the object exists.
  await api.authorize(caller, verb, submission.kind.collection, namespace, name);
  const [{ root, plan }] = (await write(api, caller, verb, [submission], options)) as [PlannedDraft];
  const object = plan && !root.isRefused ? await resultOf(api, caller, submission, plan.result, options) : undefined;
  return { object, problems: root.problems };
}

export function createObject(api: Api, caller: Caller, object: AnyObject, options: WriteOptions): Promise<WriteResult> {
  return writeOne(api, caller, 'create', submit(object), options);
}

export function updateObject(api: Api, caller: Caller, object: AnyObject, options: WriteOptions): Promise<WriteResult> {
  return writeOne(api, caller, 'update', submit(object), options);
}

/** `patch` makes a changed copy of the stored object. If another writer gets there first, it is given the newer one. */
export function patchObject(
  api: Api,
  caller: Caller,
  located: Located,
  patch: (object: AnyObject, root: Field) => AnyObject,
  options: WriteOptions,
): Promise<WriteResult> {
  function wanted(stored: Stored | undefined, root: Field): AnyObject {
    if (stored === undefined) throw notFound(located);
    const patched = patch(stored.object, root);
    if (locate(located.kind, metaOf(patched)).key === located.key) return patched;
    throw new BerthError('InvalidArgument', "a patch cannot change an object's name or namespace");
  }
  return writeOne(api, caller, 'patch', { ...located, index: 0, wanted }, options);
}

/** Writes the part of an object's status that clients may write, and nothing else of it. */
export async function updateStatus(
  api: Api,
  caller: Caller,
  incoming: AnyObject,
  options: WriteOptions,
): Promise<WriteResult> {
  const located = locate(kindOf(incoming), metaOf(incoming));
  const { kind, key } = located;
  await api.authorizeAll(caller, [
    ...fenceAccess(options.fence),
    access('update', `${kind.collection}/status`, splitKey(key)),
  ]);
  for (let attempts = 1; ; attempts++) {
    const [stored] = await lookUp(api.store, [located]);
    if (stored === undefined) throw notFound(located);
    checkPreconditions(located, metaOf(incoming), stored);
    const root = new Field();
    const object = admitStatus(incoming, stored.object, root);
    const writes = object === stored.object ? [] : storageOf(kind).writeStatus(object, stored);
    if (root.isRefused || !checkObjectSize(writes, root)) return { problems: root.problems };
    const transactions = options.dryRun || writes.length === 0 ? [] : [writes];
    const [result] = await api.store.commit(transactions, storedFence(options.fence));
    if (result?.revision !== 0n) return { object: await resultOf(api, caller, located, object, options), problems: [] };
    await backOff(attempts, located);
  }
}
