import { create } from '@bufbuild/protobuf';
import { expect, onTestFinished, test } from 'vitest';
import { GetPodConfigResponseSchema } from '../../../../gen/berth/internal/v1/node_pb.ts';
import { ObjectMetaSchema } from '../../../../gen/berth/v1/meta_pb.ts';
import { PodSpecSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { createScope, untilAborted } from '../../../../libs/basics/async/wait.ts';
import { testLog as log, settingsWith, temporaryFolder } from '../../../../test/support/services.ts';
import { FOREVER, host, pod, sh, startNode } from '../../agent.fixture.ts';
import { openPodNetwork } from '../../network/open-network.ts';
import { settings } from '../../settings.ts';
import { chooseMode } from './mode.ts';
import { createNetworkWait } from './network-wait.ts';

const { signal } = new AbortController();
const config = (fields = {}) => create(GetPodConfigResponseSchema, fields);
const wanted = (fields = {}) => ({
  metadata: create(ObjectMetaSchema),
  spec: create(PodSpecSchema, { containers: [{ name: 'boxed', image: 'box' }, { name: 'process' }] }),
  isStatic: false,
  ...fields,
});

/** A node whose pod network is off. `takesPods` stands in for one that has it, or has not heard from a server. */
async function nodeWith(overrides = {}) {
  const options = {
    node: 'n1',
    address: '127.0.0.1',
    home: await temporaryFolder(),
    log,
    settings: settingsWith(settings),
  };
  return { name: 'n1', network: { ...(await openPodNetwork(options)), ...overrides } };
}

test("a tenant's host process joins with the pod's containers, and an administrator's does not", async () => {
  const node = await nodeWith({ takesPods: async () => true });
  const chosen = await Promise.all(
    [0, 2_000].map((tenantUser) => chooseMode(node, wanted(), config({ tenantUser }), signal)),
  );
  expect(chosen.map(({ members }) => members)).toEqual([['boxed'], ['boxed', 'process']]);
});

test('a node without the pod network uses host ports, but not for a pod that needs it', async () => {
  const node = await nodeWith();
  expect((await chooseMode(node, wanted(), config(), signal)).mode).toBe('host-ports');
  await expect(chooseMode(node, wanted(), config({ needsPodNetwork: true }), signal)).rejects.toMatchObject({
    reason: 'NetworkNotReady',
    message: expect.stringMatching(/needs the pod network, which node n1 lacks: .*off/),
  });
});

test('without routes, a static pod starts on host ports, and another says what it waits for until it is stopped', async () => {
  const node = await nodeWith({ takesPods: (asking: AbortSignal) => untilAborted(asking).then(() => false) });
  const [wait, stop, shown] = [createNetworkWait(), createScope(), []];
  onTestFinished(() => stop.abort());
  const work = wait.for('routes', () => chooseMode(node, wanted(), config(), stop.signal));
  const waiting = wait.showDuring(work, { signal: stop.signal, onProgress: (...state) => shown.push(state) });
  expect((await chooseMode(node, wanted({ isStatic: true }), config(), signal)).mode).toBe('host-ports');
  await expect.poll(() => shown).toEqual([['NetworkNotReady', 'waiting for routes']]);
  stop.abort();
  await Promise.all([waiting, work].map((each) => expect(each).rejects.toThrow('aborted')));
});

test.runIf(host.mountNamespaces)(
  "a host process on the machine's network has its hostAliases and dnsConfig",
  async () => {
    const node = await startNode();
    const hostAliases = [{ ip: '192.0.2.7', hostnames: ['legacy'] }];
    await node.apply(
      pod('named', sh(FOREVER), { hostAliases, dnsPolicy: 'None', dnsConfig: { nameservers: ['127.0.0.1'] } }),
    );
    await node.ready('named');
    const { stdout } = await node.exec('named', ['sh', '-c', 'tail -n 1 /etc/hosts; cat /etc/resolv.conf']);
    expect(stdout).toBe('192.0.2.7\tlegacy\nnameserver 127.0.0.1\n');
  },
);
