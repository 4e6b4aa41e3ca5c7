import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import type { BerthClient } from '../../../libs/client/berth/client.ts';
import { BERTH } from '../../support/deployments.ts';
import { idle, setManifest } from '../../support/volumes.ts';
import { createNetwork, type Machine, type Network, succeed } from '../fleet/machines.ts';
import { apply, dataOf, eventually, release, runningPods } from './release.ts';

const HELLO = join(release.folder, 'examples', 'hello');

// Each restart passes the leaders on, so both builds lead while the other follows.
describe('three servers, upgraded one at a time', () => {
  let network: Network;
  let servers: Machine[];
  let client: BerthClient;

  async function deploy(through: Machine, version: number): Promise<void> {
    await succeed(through.berth(['app', 'deploy', '-a', 'hello', HELLO]));
    for (const server of servers)
      await eventually(async () =>
        expect(await server.fetch('hello-default.localhost')).toBe(`Hello from v${version}\n`),
      );
  }

  beforeAll(async () => {
    network = await createNetwork(6);
    servers = await Promise.all(['one', 'two', 'three'].map(network.add));
    for (const server of servers) server.use(release.berth);
  });
  afterAll(async () => {
    client?.close();
    await network?.close();
  });

  test('the release runs an app and a database on them', async () => {
    const [first, ...others] = servers;
    await first.serve('--etcd');
    for (const server of others) await server.serve('--join', await succeed(first.berth(['server', 'token'])));
    client = await release.package.connect({ home: first.home, address: servers.map(({ api }) => api).join() });
    await succeed(first.berth(['app', 'create', 'hello']));
    await Promise.all([deploy(first, 1), apply(first, setManifest('db', idle))]);
  });

  test.each([1, 2, 3])('with %i upgraded, no pod has restarted, and new ones get volumes and builds', async (count) => {
    await eventually(async () => expect(Object.keys(await runningPods(client))).toHaveLength(1 + count));
    const pods = await runningPods(client);
    const server = servers[count - 1];
    await server.running().stop();
    server.use(BERTH);
    await server.serve();
    await eventually(() => apply(server, setManifest(`db${count}`, idle)));
    await dataOf(client, `data-db${count}-0`);
    expect(await runningPods(client)).toMatchObject(pods);
    // The first goes through a new server, and the second through an old one.
    await deploy(count === 2 ? servers[2] : server, 1 + count);
  });
});
