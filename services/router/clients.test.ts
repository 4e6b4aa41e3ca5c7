import { expect, test } from 'vitest';
import { routesWith } from '../../libs/model/routes/routes.fixture.ts';
import { admitToName, admitToNodePort, isInside } from './clients.ts';

const from = (remoteAddress, localAddress = '127.0.0.1') => ({ remoteAddress, localAddress });

test("a tenant's pod uses the names of its own namespace, while that has no policy, and no pod is the machine", async () => {
  const { table, set } = routesWith({
    network: { podRange: '10.244.0.0/16' },
    'tenant/a': { user: 1 },
    'tenant-pod/a/10.244.1.2': {},
    'service/a/web': {},
    'service/b/web': {},
  });
  const [own, other] = [table.services.get('a/web'), table.services.get('b/web')];
  expect(await admitToName(table, from('10.244.1.2'), own)).toBe('tenant');
  expect(await admitToName(table, from('::ffff:10.244.1.2', '::ffff:127.0.0.1'), own)).toBe('tenant');
  expect(await admitToName(table, from('10.244.1.2'), other)).toBeUndefined();
  const outsiders = [from('10.244.1.2', '192.0.2.1'), from('10.244.1.3'), from('10.244.1.1', '10.244.1.1')];
  expect(outsiders.map((client) => isInside(table, client))).toEqual([false, false, false]);
  set({ 'policy/a/closed': {} });
  expect(await admitToName(table, from('10.244.1.2'), own)).toBeUndefined();
});

test('source ranges close both the node port and the name to other machines', async () => {
  const { table } = routesWith({ 'service/a/web': { sourceRanges: ['198.51.100.0/24'] } });
  const clients = [from('198.51.100.7', '192.0.2.1'), from('203.0.113.7', '192.0.2.1'), from('127.0.0.1')];
  for (const admit of [admitToName, admitToNodePort]) {
    const admitted = await Promise.all(clients.map((client) => admit(table, client, table.services.get('a/web'))));
    expect(admitted).toEqual(['external', undefined, 'internal']);
  }
});
