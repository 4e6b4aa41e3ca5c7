import { expect, test } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { newMetadata, timestamp } from '../../../libs/model/resources/metadata.ts';
import { putObject, removeObject } from '../../../libs/model/resources/object-operations.ts';
import { following, startTestServices } from '../../../test/support/services.ts';
import { objectOf } from '../controller.fixture.ts';
import { createCommit } from './commit.ts';

test('a controller creates nothing in a namespace that is going or gone, even if its cache is behind', async () => {
  const { store } = await startTestServices();
  const create = (kind, metadata) => [putObject({ ...objectOf(kind, 'x'), metadata: newMetadata(metadata) })];
  await store.write(create(kinds.Namespace, { name: 'team' }));
  const open = await store.getObject(kinds.Namespace, 'team');
  const stale = { items: new Map([['team', open]]) };
  const current = await following(store.informer(kinds.Namespace));
  const createSecret = (name, cache) =>
    createCommit({ signal: new AbortController().signal }, store, {
      informer: () => cache,
      followerOf: () => undefined,
    })([create(kinds.Secret, { namespace: 'team', name })]);
  const tries = async () => {
    await current.catchUp();
    return [await createSecret('late', stale), await createSecret('late', current)];
  };
  expect(await createSecret('early', stale)).toBe(true);

  await store.write([putObject({ ...open, metadata: { ...open.metadata, deletionTimestamp: timestamp() } })]);
  expect(await tries()).toEqual([false, false]);
  await store.write([removeObject(await store.getObject(kinds.Namespace, 'team'))]);
  expect(await tries()).toEqual([false, false]);
});
