import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { expect, onTestFinished, test } from 'vitest';
import { ObjectMetaSchema } from '../../../../gen/berth/v1/meta_pb.ts';
import { PodSpecSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { temporaryFolder } from '../../../../test/support/services.ts';
import { createStateSaver, loadPodState, newPodState } from '../pod-state.ts';
import { assignPorts, releasePorts } from '../ports.ts';
import { networkPortsOf, ownAddressOf, portAddressOf, reportedPorts } from './addresses.ts';

const RANGE = { first: 10_000, last: 19_999 };

async function onPodNetwork(containers: object[], members: string[]) {
  const spec = create(PodSpecSchema, { containers });
  const state = newPodState({ metadata: create(ObjectMetaSchema, { uid: 'joined' }), spec, isStatic: false });
  onTestFinished(() => releasePorts('joined'));
  state.ports = await assignPorts('joined', spec, RANGE, undefined, members);
  state.network = { mode: 'pod-network', members, address: 'pod' };
  return state;
}

test("host processes get ports that do not clash within the pod, and their own PORT is not the machine's", async () => {
  const containers = [
    { name: 'plain' },
    { name: 'web', ports: [{ containerPort: 80 }, { containerPort: 80, protocol: 'UDP' }] },
    { name: 'twin', ports: [{ containerPort: 80 }] },
    { name: 'chosen', env: [{ name: 'PORT', value: '22' }] },
    { name: 'boxed', image: 'box', ports: [{ containerPort: 8080 }], livenessProbe: { tcpSocket: { port: '9' } } },
  ];
  const ports = networkPortsOf(
    await onPodNetwork(
      containers,
      containers.map(({ name }) => name),
    ),
  );
  expect(ports.map(({ podPort }) => podPort)).toEqual([8081, 80, 80, 8082, 22, 8080]);
  expect(ports.filter(({ fixed, hostPort }) => fixed || hostPort < RANGE.first)).toEqual([]);
});

test("an administrator's process stays at the node's address, beside a container at the pod's", async () => {
  const state = await onPodNetwork(
    [
      { name: 'boxed', image: 'box', ports: [{ containerPort: 80 }, { containerPort: 81, hostPort: 8081 }] },
      { name: 'outside', ports: [{ name: 'admin', containerPort: 90 }] },
    ],
    ['boxed'],
  );
  const assigned = state.ports.get('outside')[0].hostPort;
  const at = (port: string, name?: string) => {
    const found = portAddressOf(state, 'node', port, name && { name });
    return found && `${found.host}:${found.port}`;
  };
  expect(['80', '81', '9229', 'admin', 'other'].map((port) => at(port))).toEqual([
    'pod:80',
    'pod:81',
    'pod:9229',
    `node:${assigned}`,
    undefined,
  ]);
  expect([at('9229', 'boxed'), at('9229', 'outside')]).toEqual(['pod:9229', undefined]);
  expect(state.pod.spec.containers.map((each) => ownAddressOf(state, each, 'node'))).toEqual(['pod', 'node']);

  const published = (name: string, publishes: boolean) =>
    reportedPorts(state, name, publishes).map(({ hostPort }) => hostPort);
  expect([published('boxed', false), published('outside', false)]).toEqual([[0, 8081], [assigned]]);
  expect(published('boxed', true)).toEqual([state.ports.get('boxed')[0].hostPort, 8081]);
});

test('the mode is saved, and a state that version 0.1 saved is on host ports', async () => {
  const [folder, state] = [await temporaryFolder(), await onPodNetwork([{ name: 'main' }], ['main'])];
  await createStateSaver(folder, state)();
  expect(await loadPodState(folder)).toMatchObject({ network: state.network, ports: state.ports });
  const path = join(folder, 'state.json');
  await writeFile(path, JSON.stringify({ ...JSON.parse(await readFile(path, 'utf8')), network: undefined }));
  expect((await loadPodState(folder)).network.mode).toBe('host-ports');
});
