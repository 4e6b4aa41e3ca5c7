import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { NetworkPolicySchema } from '../../../../gen/berth/v1/network_policy_pb.ts';
import { NetworkSchema } from '../../../../gen/berth/v1/pod_network_pb.ts';
import { evaluateNodes } from '../explain/node-fit.ts';
import { feasibleNodes, node, pod, run, schedulerOn } from '../placement.fixture.ts';

const RUNTIMES = ['process', 'container', 'isolated-process'];
const plain = { ...node('plain', { runtimes: RUNTIMES }), whyNoPodNetwork: 'nft is not installed' };
const joined = node('joined', { runtimes: [...RUNTIMES, 'pod-network'] });
const spec = { containers: [{ name: 'main', image: 'a' }] };
const network = (mode: string, offered: boolean) => create(NetworkSchema, { spec: { mode }, status: { offered } });
const policy = create(NetworkPolicySchema, {
  metadata: { name: 'lock' },
  spec: { podSelector: { matchLabels: { app: 'db' } } },
});

test('a policy keeps only the pods that it selects, and that would join, off a node without the pod network', () => {
  const { state } = schedulerOn([plain, joined]);
  state.setPolicy('default/lock', policy);
  const isKeptOff = (subject) => !feasibleNodes(state.clone(), subject).includes('plain');
  expect(isKeptOff(pod('db', { spec }))).toBe(true);
  expect(isKeptOff(pod('db', { labels: { app: 'db', 'berth/addon': 'db' } }))).toBe(true);
  expect(isKeptOff(pod('db'))).toBe(false);
  expect(isKeptOff(pod('db', { spec: { ...spec, hostNetwork: true } }))).toBe(false);
  expect(isKeptOff(pod('db', { spec, namespace: 'other' }))).toBe(false);
  expect(isKeptOff(pod('web', { spec }))).toBe(false);

  const failure = () => evaluateNodes(state, pod('db', { spec }))[1].failures[0];
  expect(failure().remedy).toContain('berth network enable');
  state.setNetwork(network('Enabled', true));
  expect(failure().detail).toMatch(/nft is not installed.*NetworkPolicy lock selects it/);
});

test("a tenant's pod needs the pod network once it is enabled and has been offered", () => {
  const { state } = schedulerOn([plain]);
  state.setNamespace('default', { 'berth/owner': 'acme' });
  const subject = pod('web');
  const fitsWith = (each) => {
    state.setNetwork(each);
    return feasibleNodes(state, subject).length > 0;
  };
  const networks = [undefined, network('Enabled', false), network('Enabled', true), network('Disabled', true)];
  expect(networks.map(fitsWith)).toEqual([true, true, false, true]);
});

test('pods that wait for the pod network hold up no other, and are placed once their policy is gone', () => {
  const scheduler = schedulerOn([node('full', { runtimes: RUNTIMES, size: { pods: '0' } })]);
  scheduler.state.setPolicy('default/lock', policy);
  run(scheduler, [pod('db-1', { spec }), pod('db-2', { spec: { ...spec, hostNetwork: true } })]);
  scheduler.state.setNode(plain);
  scheduler.noteChange();
  expect(run(scheduler).bound).toEqual({ 'db-2': 'plain' });
  scheduler.state.setPolicy('default/lock', undefined);
  scheduler.noteChange();
  expect(run(scheduler).bound).toEqual({ 'db-1': 'plain' });
});
