import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { ResourceService } from '../../../../gen/berth/v1/resource_service_pb.ts';
import { type Kind, kinds } from '../../../../libs/model/resources/kinds.ts';
import { findCondition } from '../../../../libs/model/resources/metadata.ts';
import { createClient } from '../../../../libs/transport/rpc/client.ts';
import { closing, settingsWith } from '../../../../test/support/services.ts';
import { object, startTenants } from '../../../api/resources/tenancy/tenancy.fixture.ts';
import { start } from '../../main.ts';
import { settings } from '../../settings.ts';

const addon = (name: string, spec: object) =>
  object(kinds.Addon, `a/${name}`, { type: 'postgres', runtime: 'process', ...spec });

/** The real api and controller, and no node. */
async function startPlatform() {
  const { admin, acme, context } = await startTenants({ roles: ['addon-management'] });
  async function startController() {
    const controller = closing(await start(context, settingsWith(settings)));
    await controller.ready();
    return controller;
  }
  const get = (kind: Kind, name: string) => admin.get(kind, name, 'a');
  const config = async () =>
    Object.fromEntries(
      Object.entries((await get(kinds.Secret, 'shop-config'))?.data ?? {}).map(([name, value]) => [
        name,
        `${Buffer.from(value)}`,
      ]),
    );
  const conditionOf = async (name: string, type: string) =>
    findCondition((await get(kinds.Addon, name)).status?.conditions, type);
  return { admin, acme, get, config, conditionOf, startController, controller: await startController() };
}

test("a link sets the URL, spares what a person set, and goes with an add-on deleted in the controller's absence", async () => {
  const { admin, acme, get, config, conditionOf, controller, startController } = await startPlatform();
  const own = create(kinds.Secret.schema, {
    metadata: { namespace: 'a', name: 'shop-config' },
    stringData: { OLD_URL: 'mine' },
  });
  const links = [{ app: 'shop' }, { app: 'shop', variable: 'OLD_URL' }];
  await acme.apply([own, object(kinds.App, 'a/shop', {}), addon('db', { links })]);
  await expect.poll(config).toEqual({
    OLD_URL: 'mine',
    DATABASE_URL: expect.stringMatching(/^postgres:\/\/berth:[0-9a-f]{48}@127\.0\.0\.1:2\d{4}\/berth$/),
  });
  await expect
    .poll(() => conditionOf('db', 'Linked'))
    .toMatchObject({ message: 'OLD_URL of shop is already set by hand' });

  await expect(acme.delete(kinds.Addon, 'db', { namespace: 'a' })).rejects.toThrow('is linked to app shop');
  await controller.close();
  await admin.delete(kinds.Addon, 'db', { namespace: 'a', force: true });
  await startController();
  await expect.poll(config).toEqual({ OLD_URL: 'mine' });
  await expect
    .poll(() => Promise.all([get(kinds.StatefulSet, 'db'), get(kinds.Service, 'db')]))
    .toEqual([undefined, undefined]);
  expect((await get(kinds.PersistentVolumeClaim, 'data-db-0')).metadata.deletionTimestamp).toBe('');
});

test("a new app of a deleted app's name has no link, even if no controller saw the one go", async () => {
  const { admin, acme, get, config, controller, startController } = await startPlatform();
  const app = (name: string) => object(kinds.App, `a/${name}`, {});
  const names = ['shop', 'blog', 'wiki'];
  const links = names.map((name) => ({ app: name }));
  await acme.apply([object(kinds.Secret, 'a/shop-config'), ...names.map(app), addon('db', { links })]);
  await expect.poll(config).toHaveProperty('DATABASE_URL');

  await controller.close();
  const leaving = ['shop', 'blog'].map((name) => ({ kind: 'App', namespace: 'a', name }));
  await createClient(ResourceService, admin.channel).delete({ names: leaving });
  await acme.apply([app('shop')]);
  expect(await get(kinds.App, 'blog')).toBeUndefined();
  expect((await get(kinds.Addon, 'db')).spec.links).toMatchObject([{ app: 'wiki' }]);
  await startController();
  await expect.poll(config).toEqual({});
});

test('copies reach the claims of an app and an add-on, and change no workload', async () => {
  const { acme, get } = await startPlatform();
  const ask = (copies: number) =>
    acme.apply([
      addon('db', { storage: { copies } }),
      object(kinds.App, 'a/shop', { storage: { size: '1Gi', copies } }),
    ]);
  const copiesOf = async (name: string) =>
    (await get(kinds.PersistentVolumeClaim, name))?.metadata.annotations['berth/copies'];
  const both = () => Promise.all(['data-db-0', 'd-shop'].map(copiesOf));
  await ask(2);
  await expect.poll(both).toEqual(['2', '2']);
  const { spec } = await get(kinds.StatefulSet, 'db');
  await ask(3);
  await expect.poll(both).toEqual(['3', '3']);
  expect((await get(kinds.StatefulSet, 'db')).spec).toEqual(spec);
  await expect(ask(6)).rejects.toThrow('spec.storage.copies');
});

test('an add-on gets its workload back, follows its plan, and takes nothing that belongs to another', async () => {
  const { admin, acme, get, conditionOf } = await startPlatform();
  await acme.apply([addon('db', {}), object(kinds.Service, 'a/web', { ports: [{ port: 80 }] }), addon('web', {})]);
  await expect
    .poll(() => conditionOf('web', 'Ready'))
    .toMatchObject({ message: 'Service web exists and belongs to something else' });
  await expect.poll(() => get(kinds.StatefulSet, 'db')).toBeDefined();
  await acme.delete(kinds.StatefulSet, 'db', { namespace: 'a' });
  await admin.apply([object(kinds.Plan, 'small', { default: true, resources: { limits: { memory: '1Gi' } } })]);
  await expect
    .poll(async () => (await get(kinds.StatefulSet, 'db'))?.spec.template.spec.containers[0].resources.limits)
    .toEqual({ memory: '1Gi' });

  for (const [spec, cause] of [
    [{ type: 'constructor' }, 'spec.type'],
    [{ replicas: 2 }, 'unrelated copies'],
    [{ type: 'redis' }, 'spec.type: cannot be changed'],
    [{ storage: { size: '1Mi' } }, 'cannot shrink from 1Gi'],
    [{ version: '16' }, 'is for a container'],
    [{ links: [{ app: 'shop', variable: 'A B' }] }, 'spec.links[0].variable'],
  ]) {
    await expect(admin.apply([addon('db', spec)])).rejects.toThrow(cause);
  }
});
