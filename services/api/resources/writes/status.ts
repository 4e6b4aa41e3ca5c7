import { storageOf } from '../../../../libs/decisions/kinds/definitions.ts';
import { admitStatus } from '../../../../libs/decisions/kinds/status.ts';
import { Field } from '../../../../libs/model/resources/field.ts';
import type { AnyObject } from '../../../../libs/model/resources/kinds.ts';
import { kindOf } from '../../../../libs/model/resources/kinds.ts';
import { metaOf, splitKey } from '../../../../libs/model/resources/metadata.ts';
import { access, fenceAccess } from '../../auth/access.ts';
import type { Caller } from '../../auth/credentials.ts';
import { storedFence } from '../../cluster/lease-service.ts';
import type { Api } from '../../context.ts';
import { backOff } from '../conflicts.ts';
import { locate, lookUp, notFound } from '../lookup.ts';
import type { WriteOptions } from './commit.ts';
import { checkObjectSize } from './plan.ts';
import { checkPreconditions } from './preconditions.ts';
import type { WriteResult } from './verbs.ts';
import { resultOf } from './verbs.ts';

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
    const [result] = await api.store.commit(
      options.dryRun || writes.length === 0 ? [] : [writes],
      storedFence(options.fence),
    );
    if (result?.revision !== 0n) return { object: await resultOf(api, caller, located, object, options), problems: [] };
    await backOff(attempts, located);
  }
}
