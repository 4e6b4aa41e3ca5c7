import { create } from '@bufbuild/protobuf';
import { expect, onTestFinished, test, vi } from 'vitest';
import { disable, enable } from '../../cli/network/enable.ts';
import { showStatus } from '../../cli/network/status.ts';
import { NodeDescriptionSchema, OfferSchema } from '../../gen/berth/internal/v1/node_pb.ts';
import { toBinary } from '../../libs/basics/codec/codec.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { LOCAL_CLUSTER, subjects } from '../../libs/transport/bus/subjects.ts';
import { putServer } from '../../libs/transport/service/servers.ts';
import { startApi } from '../../services/api/api.fixture.ts';
import * as controller from '../../services/controller/main.ts';
import { settings } from '../../services/controller/settings.ts';
import { closing, following, settingsWith } from '../support/services.ts';

const PATIENTLY = { timeout: 20_000 };

/** An upgraded cluster of a, b and an 0.1 agent. The test plays their agents, which answer a check with `answers`. */
async function startUpgraded() {
  const { context, store, client } = await startApi();
  await closing(await controller.start(context, settingsWith(settings))).ready();
  const printed: string[] = [];
  for (const stream of ['log', 'error'] as const)
    vi.spyOn(console, stream).mockImplementation((line) => printed.push(line));
  onTestFinished(() => void vi.restoreAllMocks());
  await disable(client);
  await client.delete(kinds.Network, 'default');
  const names = ['a', 'b', 'old'];
  await client.apply(names.map((name) => create(kinds.Node.schema, { metadata: { name } })));

  const answers: Record<string, object | undefined> = { a: {}, b: {} };
  const reported: Record<string, object> = { a: {}, b: {} };
  const addresses = { a: '192.0.2.1', b: '192.0.2.2', old: '192.0.2.3' };
  const networks = await following(store.informer(kinds.Network));
  function offer(): void {
    const { spec, metadata } = networks.items.get('default') ?? {};
    for (const name of names) {
      if (spec?.mode === 'Checking' && answers[name] && reported[name].checkedGeneration !== metadata.generation) {
        reported[name] = { ...answers[name], checkedGeneration: metadata.generation };
      }
      const status = { nodeInfo: {}, addresses: [{ address: addresses[name] }], network: reported[name] };
      const description = toBinary(NodeDescriptionSchema, { status });
      context.bus.publish(subjects.offer(LOCAL_CLUSTER, name), toBinary(OfferSchema, { description }));
    }
  }
  networks.onChange(offer);
  offer();
  await expect.poll(async () => (await client.list(kinds.Node)).every(({ status }) => status)).toBe(true);
  const spec = async () => (await client.get(kinds.Network, 'default'))?.spec;
  async function setAddress(name: string, address: string): Promise<void> {
    addresses[name] = address;
    offer();
    await expect.poll(async () => (await client.get(kinds.Node, name)).status.addresses[0].address).toBe(address);
  }
  return { store, client, answers, printed, spec, setAddress };
}

test('the pod network is enabled only once the nodes reach each other, and a failure puts things back', async () => {
  const { store, client, answers, printed, spec, setAddress } = await startUpgraded();
  await setAddress('old', 'old.example');
  await expect(enable(client, PATIENTLY)).rejects.toThrow(/cannot reach old or its pods: .* not an IPv4/);
  await setAddress('old', '10.200.0.7');
  await expect(enable(client, { ...PATIENTLY, podRange: '10.200.0.0/16' })).rejects.toThrow('the address of node old');
  // The default ranges keep clear of that node, so the next attempt gets as far as the check.
  answers.a = { unreachable: ['b'] };
  await expect(enable(client, PATIENTLY)).rejects.toThrow(/a cannot reach b\n.*7471.*7472/);
  expect(await spec()).toBeUndefined();
  await expect(enable(client, { ...PATIENTLY, podRange: '172.24.0.0/24' })).rejects.toThrow('1 subnet, for 2 nodes');

  // The nodes still report their answers to the first check, whose generation a new Network repeats.
  answers.a = {};
  await enable(client, { ...PATIENTLY, podRange: '172.24.0.0/16' });
  expect(await spec()).toMatchObject({ mode: 'Enabled', podRange: '172.24.0.0/16' });
  expect(printed).toContain('warning: old stays on host ports: its agent is older than 0.2');
  await showStatus(client, { output: 'json' });
  expect(JSON.parse(printed.at(-1)).nodes.map(({ subnet, via }) => `${subnet} ${via}`)).toEqual([
    '172.24.0.0/24 VXLAN',
    '172.24.1.0/24 VXLAN',
    ' host ports',
  ]);

  await disable(client);
  answers.b = undefined;
  await expect(enable(client, { timeout: 300 })).rejects.toThrow(/b did not finish the check in time/);
  const interrupted = expect(enable(client, { ...PATIENTLY, podRange: '172.25.0.0/16' })).rejects.toThrow(
    'interrupted',
  );
  await expect.poll(spec).toMatchObject({ mode: 'Checking' });
  process.listeners('SIGINT').at(-1)('SIGINT');
  await interrupted;
  expect(await spec()).toMatchObject({ mode: 'Disabled', podRange: '172.24.0.0/16' });

  await store.write([putServer({ name: 's2', version: '0.1.0', joining: true })]);
  await expect(enable(client, PATIENTLY)).rejects.toThrow('upgrade s2 first');
});
