// The node's network and runtime are stand-ins, for orders of events that the real ones cannot be made to produce.

import { create } from '@bufbuild/protobuf';
import { expect, onTestFinished, test } from 'vitest';
import { GetPodConfigResponseSchema } from '../../../../gen/berth/internal/v1/node_pb.ts';
import { ObjectMetaSchema } from '../../../../gen/berth/v1/meta_pb.ts';
import { PodSpecSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { createScope } from '../../../../libs/basics/async/wait.ts';
import { testLog as log } from '../../../../test/support/services.ts';
import { ContainerWorker } from '../container/container-worker.ts';
import { newPodState } from '../pod-state.ts';
import { PodConnection } from './pod-connection.ts';

const config = create(GetPodConfigResponseSchema);
const spec = create(PodSpecSchema, { containers: [{ name: 'main', image: 'box' }] });
const sandboxNamed = (id: string) => ({ id, namespace: { path: id, name: id }, exited: new Promise(() => {}) });

/** A pod that an earlier agent left running at 10.64.0.2, in the sandbox "first". */
function adoptPod(differences = {}) {
  const machine = { address: '10.64.0.2', sandbox: sandboxNamed('first'), canSave: true, labels: {}, ...differences };
  const steps: string[] = [];
  const state = newPodState({ metadata: create(ObjectMetaSchema), spec, isStatic: false });
  state.network = { mode: 'pod-network', members: ['main'], address: '10.64.0.2', sandboxId: 'first' };
  const network = {
    reserve: async () => machine.address,
    attach: async (_uid, { namespacePath }) => void steps.push(`link ${namespacePath} at ${machine.address}`),
    update: ({ labels }) => Object.assign(machine, { labels }),
  };
  const runtime = {
    findSandbox: async () => machine.sandbox,
    ensureSandbox: async () => (machine.sandbox = sandboxNamed('new')),
    releasePod: async () => Object.assign(machine, { sandbox: undefined }),
  };
  const containers = {
    mayRun: true,
    async restartMembers(cause: string) {
      if (containers.mayRun) steps.push(`restart: ${cause}`);
      containers.mayRun = false;
    },
  };
  const node = { network, runtimes: new Map([['container', runtime]]) };
  const pod = { node, state, log, identity: {}, config: async () => config, changed: async () => machine.canSave };
  const connection = new PodConnection(pod, () => containers);
  const scope = createScope();
  const connected = connection.keepConnected(scope.signal);
  onTestFinished(() => {
    scope.abort();
    return connected;
  });
  const prepare = () =>
    connection.prepare(spec.containers[0], { config, onPodNetwork: true }, { signal: scope.signal, onProgress() {} });
  return { machine, steps, state, connection, prepare };
}

test('an adopted pod is not restarted, its labels are followed, and a new subnet restarts it once', async () => {
  const { machine, steps, state, connection, prepare } = adoptPod();
  await prepare();
  state.pod.metadata.labels = { tier: 'web' };
  connection.labelsChanged();
  expect([steps.splice(0), machine.labels]).toEqual([['link first at 10.64.0.2'], { tier: 'web' }]);

  machine.address = '10.64.1.2';
  connection.networkChanged();
  await expect.poll(() => state.network.address).toBe('10.64.1.2');
  await prepare();
  expect(steps).toEqual(['restart: the pod was given another address', 'link new at 10.64.1.2']);
});

test('containers whose sandbox was restarted while the agent was away are restarted', async () => {
  const { steps, state, prepare } = adoptPod({ sandbox: sandboxNamed('second') });
  await prepare();
  expect(steps).toEqual(["restart: the pod's sandbox has ended", 'link second at 10.64.0.2']);
  expect(state.network.sandboxId).toBe('second');
});

test('a full disk holds up only a pod whose address is not on it yet', async () => {
  const { machine, prepare } = adoptPod({ canSave: false });
  expect((await prepare()).id).toBe('first');
  machine.address = '10.64.1.2';
  for (const _ of ['first try', 'second try']) await expect(prepare()).rejects.toThrow('could not be saved');
});

test('a pod without a saved mode is put on host ports by a run that is found, and not by an engine that fails', async () => {
  const state = newPodState({ metadata: create(ObjectMetaSchema), spec, isStatic: false });
  const runtime = { adopt: (_run) => Promise.reject(new Error('the engine failed')) };
  const node = { settings: {}, runtimes: new Map([['container', runtime]]) };
  const pod = { node, state, changed: async () => true };
  const network = new PodConnection(pod, () => ({ mayRun: true }));
  const worker = new ContainerWorker({ ...pod, network }, spec.containers[0], state.containers.get('main'));
  await worker.adopt();
  expect([worker.stateUnknown, state.network.mode]).toEqual([true, 'undecided']);
  runtime.adopt = async ({ attempt }) => (attempt === 0 ? { resize() {} } : undefined);
  await worker.adopt();
  expect([worker.stateUnknown, state.network.mode]).toEqual([false, 'host-ports']);
});
