import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { createKeyedLimiter } from '../../../../libs/basics/async/limiter.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { newMetadata } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { remove } from '../../../../libs/transport/store/operations.ts';
import { cachesOver } from '../../api.fixture.ts';
import { createAuthorizer } from '../../auth/authorizer.ts';
import { deleteObjects } from '../writes/delete.ts';
import { apply } from '../writes/verbs.ts';
import { problemsOf } from '../writes/write.ts';
import { object, startTenants } from './tenancy.fixture.ts';

const ACME = { role: 'tenant', subject: 'ann', scope: { tenant: 'acme', namespaces: [], roles: [] } };
const secrets = (namespace, count) =>
  Array.from({ length: count }, (_, n) => object(kinds.Secret, `${namespace}/s${n}`));

async function setUp() {
  const rig = await startTenants();
  const { store, admin } = rig;
  return {
    ...rig,
    /** Acme's apply, with `meanwhile` happening after its checks and before its first commit. */
    async applyWhile(objects, meanwhile) {
      let happened: Promise<unknown>;
      const commit = async (...call) => {
        happened ??= meanwhile();
        await happened;
        return store.commit(...call);
      };
      const api = {
        store: { ...store, commit },
        caches: cachesOver(store),
        retries: createKeyedLimiter(1),
        ...createAuthorizer(store),
      };
      return { problems: problemsOf(await apply(api, ACME, objects, {})) };
    },
    async passToBolt(name) {
      await store.write([remove({ collection: kinds.Namespace.collection, key: name })]);
      await admin.apply([object(kinds.Namespace, name, { owner: 'bolt' })]);
    },
    stored: async () => (await admin.list(kinds.Secret)).length,
  };
}

test("an apply that its namespace's deletion overtakes stores nothing, and says why", async () => {
  const { applyWhile, admin, stored } = await setUp();
  const { problems } = await applyWhile(secrets('a', 1), () => admin.delete(kinds.Namespace, 'a'));
  expect([problems[0].message, await stored()]).toEqual(['namespace a is being deleted', 0]);
});

test.for([1, 300])("an apply of %i objects does not land with the name's next owner", async (count) => {
  const { applyWhile, passToBolt, stored } = await setUp();
  await expect(applyWhile(secrets('a', count), () => passToBolt('a'))).rejects.toThrow('reaches no namespace "a"');
  const withItsNamespace = [object(kinds.Namespace, 'new'), ...secrets('new', count)];
  await expect(applyWhile(withItsNamespace, () => passToBolt('new'))).rejects.toThrow('is taken');
  expect(await stored()).toBe(0);
});

test('any other change to the namespace only makes the apply try again', async () => {
  const { applyWhile, admin, stored } = await setUp();
  const relabel = () => admin.apply([object(kinds.Namespace, 'a', { owner: 'acme' }, { labels: { x: 'y' } })]);
  const objects = [object(kinds.Namespace, 'new'), ...secrets('a', 200), ...secrets('new', 200)];
  expect([(await applyWhile(objects, relabel)).problems, await stored()]).toEqual([[], 400]);
});

test("a deletion that was let in before the name passed on leaves the next owner's object alone", async () => {
  const { store, admin, passToBolt, stored } = await setUp();
  await passToBolt('a');
  await admin.apply(secrets('a', 1));
  const targets = [{ kind: kinds.Secret, key: 'a/s0' }];
  await expect(deleteObjects({ store, ...createAuthorizer(store) }, ACME, targets, {})).rejects.toMatchObject({
    code: 'PermissionDenied',
  });
  expect(await stored()).toBe(1);
});

test('no token is made for a namespace that is being deleted', async () => {
  const { admin, issue } = await setUp();
  await admin.delete(kinds.Namespace, 'a');
  await expect(issue({ tenant: 'acme', namespaces: ['a'] })).rejects.toThrow('"a" is being deleted');
});

test('a tenant cannot take a name under which objects are left', async () => {
  const { store, admin, acme } = await setUp();
  await store.write([
    putObject(create(kinds.Secret.schema, { metadata: newMetadata({ namespace: 'old', name: 'key' }) })),
  ]);
  await expect(acme.apply([object(kinds.Namespace, 'old')])).rejects.toThrow('the name "old" is taken');
  await expect(admin.apply([object(kinds.Namespace, 'old', { owner: 'acme' })])).rejects.toThrow(
    'secrets old/key would',
  );
  await admin.apply([object(kinds.Namespace, 'old')]);
});
