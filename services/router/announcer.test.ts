import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { RouterService } from '../../gen/berth/internal/v1/routes_pb.ts';
import { NetworkStatusSchema } from '../../gen/berth/v1/pod_network_pb.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { timestamp } from '../../libs/model/resources/metadata.ts';
import { putObject } from '../../libs/model/resources/object-operations.ts';
import { routesWith } from '../../libs/model/routes/routes.fixture.ts';
import { createMachineWatch } from '../../libs/model/routes/this-machine.ts';
import { createChannel } from '../../libs/transport/rpc/channel.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { closing } from '../../test/support/services.ts';
import { createAnnouncer } from './announcer.ts';
import { startNetwork } from './router.fixture.ts';

const HOUR_MS = 3_600_000;

test('a router is listed only while its machine has no node, with few writes, and not for ever', async () => {
  const network = await startNetwork();
  const stored = () => network.store.getObject(kinds.Network, 'default');
  const listed = async () => (await stored()).status?.outsideRouters.map(({ address }) => address) ?? [];
  const api = createClient(
    RouterService,
    closing(createChannel({ address: network.apiAddress, token: network.token })),
  );
  const routes = routesWith({ network: {}, 'node/n1': { address: '192.0.2.1', subnet: '10.244.1.0/24' } });
  let nowMs = 0;
  const machine = createMachineWatch(routes, () => ['192.0.2.9']);
  const announce = createAnnouncer({
    table: routes.table,
    api,
    machine,
    sourceFor: async () => '192.0.2.9',
    nowMs: () => nowMs,
  });
  async function after(ms: number) {
    nowMs += ms;
    expect(await announce(new AbortController().signal)).toEqual([]);
    const outsideRouters = await listed();
    routes.set({ network: { outsideRouters } });
    return outsideRouters;
  }

  expect([await after(0), await after(20_000)]).toEqual([[], ['192.0.2.9']]);
  const first = await stored();
  await after(2 * HOUR_MS);
  expect(await stored()).toEqual(first);
  routes.set({ 'node/n2': { address: '192.0.2.9' } });
  expect(await after(0)).toEqual([]);
  await expect(api.announceRouter({ addresses: ['127.0.0.1', 'any'] })).rejects.toMatchObject({
    code: 'InvalidArgument',
  });

  await network.controller.close();
  const seen = (address: string, hoursAgo: number) => ({
    address,
    lastSeen: timestamp(Date.now() - hoursAgo * HOUR_MS),
  });
  const outsideRouters = [seen('192.0.2.7', 25), seen('192.0.2.8', 23), seen('192.0.2.9', 25)];
  await network.store.write([
    putObject({ ...(await stored()), status: create(NetworkStatusSchema, { outsideRouters }) }),
  ]);
  await api.announceRouter({ addresses: ['192.0.2.9'] });
  await network.startController();
  await expect.poll(listed).toEqual(['192.0.2.8', '192.0.2.9']);
});

test('a router that has long had routes is listed as soon as the cluster gets a Network', async () => {
  const network = await startNetwork();
  const channel = closing(createChannel({ address: network.apiAddress, token: network.token }));
  const routes = routesWith({ 'service/default/web': {} });
  let nowMs = 0;
  const announce = createAnnouncer({
    table: routes.table,
    api: createClient(RouterService, channel),
    machine: createMachineWatch(routes, () => ['192.0.2.9']),
    sourceFor: async () => '192.0.2.9',
    nowMs: () => nowMs,
  });
  const { signal } = new AbortController();
  await announce(signal);
  nowMs += HOUR_MS;
  routes.set({ network: {}, 'node/n1': { address: '192.0.2.1', subnet: '10.244.1.0/24' } });
  await announce(signal);
  const { status } = await network.store.getObject(kinds.Network, 'default');
  expect(status?.outsideRouters).toMatchObject([{ address: '192.0.2.9' }]);
});
