import { expect, test } from 'vitest';
import { createScope } from '../../libs/basics/async/wait.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { newMetadata } from '../../libs/model/resources/metadata.ts';
import { putObject } from '../../libs/model/resources/object-operations.ts';
import { openTerm } from '../../libs/transport/manager/term.ts';
import { following, startTestServices, testLog } from '../../test/support/services.ts';
import { createCaches } from './caches.ts';
import { objectOf, startController, workload } from './controller.fixture.ts';
import { createCommit } from './reconcile/commit.ts';

test("a former leader's late write is refused, and a conflict leaves the caches holding the winner", async () => {
  const { store, bus } = await startTestServices();
  const caches = createCaches(store, bus);
  await store.write([
    putObject({ ...objectOf(kinds.Namespace, 'default'), metadata: newMetadata({ name: 'default' }) }),
  ]);
  await following(caches.informer(kinds.Namespace));
  const configMaps = await following(caches.informer(kinds.ConfigMap));
  async function lead(holder: string) {
    const { term: id } = await store.leases.acquireLease({ lease: 'controller', holder, seat: 'test', ttlMs: 60_000 });
    const { term } = openTerm({
      id,
      fence: { lease: 'controller', term: id },
      signal: createScope().signal,
      log: testLog,
    });
    return createCommit(term, store, caches);
  }
  const creation = (by: string) => {
    const object = objectOf(kinds.ConfigMap, 'note', { data: { by } });
    return [putObject({ ...object, metadata: newMetadata(object.metadata) })];
  };
  const [former, present] = [await lead('former'), await lead('present')];
  await expect(former([creation('former')])).rejects.toMatchObject({ code: 'FailedPrecondition' });
  await store.write(creation('user'));
  expect(await present([creation('present')])).toBe(false);
  expect(configMaps.items.get('default/note').data).toEqual({ by: 'user' });
});

test('a change of leader replaces no pod', async () => {
  const { rollOut, pods, failOver } = await startController();
  const apps = [kinds.Deployment, kinds.StatefulSet, kinds.DaemonSet];
  const replicas = (kind) => (kind === kinds.DaemonSet ? {} : { replicas: 2 });
  for (const kind of apps) await rollOut(workload(kind, kind.collection, 'v1', replicas(kind)), 2);
  const before = [...pods.pods.values()];
  await failOver();
  // A new generation of each proves that the new leader has looked at it.
  for (const kind of apps)
    await rollOut(workload(kind, kind.collection, 'v1', { ...replicas(kind), revisionHistoryLimit: 0 }), 2);
  await pods.catchUp();
  expect([...pods.pods.values()]).toEqual(before);
});
