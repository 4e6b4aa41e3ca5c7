import { expect, test } from 'vitest';
import { evaluateNodes } from '../explain/node-fit.ts';
import { feasibleNodes, node, pod, run, schedulerOn } from '../placement.fixture.ts';

const running = (agentVersion: string, size = {}) => node(agentVersion, { nodeInfo: { agentVersion }, size });
const inContainer = (fields: object) => ({ containers: [{ name: 'main', ...fields }] });
const HOST_ALIASES = { hostAliases: [{ ip: '192.0.2.7', hostnames: ['db'] }] };

test.each([
  ['hostAliases', HOST_ALIASES],
  ['hostIP', inContainer({ ports: [{ containerPort: 80, hostPort: 80, hostIP: '127.0.0.1' }] })],
  ['hostPID', { hostPID: true }],
  ['hostIPC', { hostIPC: true }],
  ['shareProcessNamespace', { shareProcessNamespace: true }],
  ['readinessGates', { readinessGates: [{ conditionType: 'example.com/up' }] }],
  ['sysctls', { securityContext: { sysctls: [{ name: 'net.core.somaxconn', value: '1' }] } }],
  ['subPathExpr', inContainer({ volumeMounts: [{ subPathExpr: '$(POD)' }] })],
  ['mountPropagation', inContainer({ volumeMounts: [{ mountPropagation: 'HostToContainer' }] })],
  ['stopSignal', inContainer({ lifecycle: { stopSignal: 'SIGQUIT' } })],
  ['the host of a probe', inContainer({ livenessProbe: { tcpSocket: { host: 'db' } } })],
])('a pod with %s stays off an agent that would ignore it', (field, spec) => {
  const { state } = schedulerOn([running('0.1.0'), running('0.2.0')]);
  expect(feasibleNodes(state, pod('web', { spec }))).toEqual(['0.2.0']);
  expect(evaluateNodes(state, pod('web', { spec }))[1].failures[0].detail).toContain(`would ignore ${field}`);
});

test('a pod that waits for a newer agent holds up no other', () => {
  const scheduler = schedulerOn([running('0.2.0', { pods: '0' })]);
  run(scheduler, [pod('web-1', { spec: HOST_ALIASES }), pod('web-2')]);
  scheduler.state.setNode(running('0.1.0'));
  scheduler.noteChange();
  expect(run(scheduler).bound).toEqual({ 'web-2': '0.1.0' });
});
