import { join } from 'node:path';
import { expect, test } from 'vitest';
import {
  NamespaceLabelsSchema,
  PodSetMemberSchema,
  PolicyRevisionSchema,
} from '../../../../gen/berth/internal/v1/policies_pb.ts';
import { fromBinary } from '../../../../libs/basics/codec/codec.ts';
import { policyKeys } from '../../../../libs/model/network/pod-sets.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { revisionOf } from '../../../../libs/model/resources/metadata.ts';
import { openRoutesCache } from '../../../../libs/model/routes/routes-cache.ts';
import { createLeaderChannel } from '../../../../libs/transport/rpc/leader-channel.ts';
import { closing, temporaryFolder, testLog } from '../../../../test/support/services.ts';
import { objectOf, startController } from '../../controller.fixture.ts';
import { playPolicies } from './policies.fixture.ts';

const from = (...peers) => ({ ingress: [{ from: peers }] });
const app = (name) => ({ podSelector: { matchLabels: { app: name } } });

function open() {
  const [entries, written] = [new Map(), []];
  const cluster = playPolicies((key, value) => {
    written.push(key);
    if (value) entries.set(key, value);
    else entries.delete(key);
  });
  cluster.namespace('a', {});
  const under = (prefix) => [...entries.keys()].filter((key) => key.startsWith(prefix));
  const members = () => under('member/').map((key) => key.split('/').at(-1));
  written.length = 0;
  return { ...cluster, entries, written, under, members };
}

test('a pod writes nothing while there are no policies or tenants, and later only the sets that it is in', () => {
  const { pod, policy, written, members } = open();
  pod('a/web', { address: '10.64.0.2', labels: { app: 'app7' } });
  expect(written).toEqual([]);
  for (let index = 0; index < 100; index++) policy(`a/p${index}`, from(app(`app${index}`)));
  written.length = 0;
  pod('a/web', { address: '10.64.0.2', labels: { app: 'app8' } });
  expect(new Set(written).size).toBe(2);
  expect(members()).toEqual(['web']);
});

test('selectors that mean the same share a set, which goes with its last policy', () => {
  const { pod, policy, members, entries } = open();
  pod('a/web', { address: '10.64.0.2', labels: { app: 'web' } });
  policy('a/one', from(app('web')));
  policy('a/two', from({ podSelector: { matchExpressions: [{ key: 'app', operator: 'In', values: ['web'] }] } }));
  expect(members()).toEqual(['web']);
  policy('a/one');
  expect(members()).toEqual(['web']);
  policy('a/two');
  expect(entries.size).toBe(0);
});

test("a pod that has finished is no member, nor is one that reports an address outside its node's subnet", () => {
  const { pod, policy, members } = open();
  policy('a/p', from({ podSelector: {} }));
  pod('a/good', { address: '10.64.0.2' });
  pod('a/done', { address: '10.64.0.3', phase: 'Succeeded' });
  for (const [index, address] of ['10.64.1.2', '10.64.0.1', 'x }'].entries()) pod(`a/bad${index}`, { address });
  expect(members()).toEqual(['good']);
});

test('an address that two pods claim counts for the later alone, and stays when the earlier goes', () => {
  const { pod, policy, namespace, members, under } = open();
  for (const name of ['a', 'b']) namespace(name, { owner: name });
  policy('a/p', from({ namespaceSelector: {} }));
  const held = () => [...members(), ...under('tenant-pod/')];
  pod('a/first', { address: '10.64.0.2' });
  pod('b/second', { address: '10.64.0.2' });
  pod('a/first', { address: '10.64.0.2', message: 'written late' });
  expect(held()).toEqual(['second', 'tenant-pod/b/10.64.0.2']);
  pod('b/third', { address: '10.64.0.2' });
  pod('b/second');
  pod('a/first');
  expect(held()).toEqual(['third', 'tenant-pod/b/10.64.0.2']);
});

test('an egress rule lists the host ports that serve its ports, and none that the pod does not declare', () => {
  const { pod, policy, entries, under } = open();
  const ports = [5432, 9187, 0].map((containerPort, index) => ({ containerPort, hostPort: 10_000 + index }));
  pod('a/db', { hostIp: '192.0.2.1', labels: { app: 'db' }, ports });
  policy('a/p', { egress: [{ to: [app('db')], ports: [{ port: '5432' }] }] });
  expect(under('member/').map((key) => fromBinary(PodSetMemberSchema, entries.get(key)))).toMatchObject([
    { address: '', ports: [{ address: '192.0.2.1', protocol: 'TCP', port: 10_000 }] },
  ]);
});

test("nodes learn only the namespaces' labels that a policy asks about, and a namespace cannot claim another's name", () => {
  const { policy, namespace, entries } = open();
  const name = 'kubernetes.io/metadata.name';
  namespace('b', { labels: { [name]: 'a', other: 'x' } });
  policy('a/p', from({ namespaceSelector: { matchLabels: { [name]: 'a' } } }));
  expect(fromBinary(NamespaceLabelsSchema, entries.get(policyKeys.namespaceLabels('b'))).labels).toEqual({
    [name]: 'b',
  });
  policy('a/p');
  expect(entries.size).toBe(0);
});

test("the routes reach a policy's revision with the policy, and stay there through its deletion and a new leader", async () => {
  const { context, bus, apply, get, remove, failOver } = await startController({ nodes: 0 });
  const channel = closing(createLeaderChannel(context, 'controller'));
  const routes = await openRoutesCache({ bus, channel, file: join(await temporaryFolder(), 'routes'), log: testLog });
  const following = new AbortController();
  const running = routes.run(following.signal);
  closing({ close: () => Promise.all([following.abort(), running]) });
  const reached = () => fromBinary(PolicyRevisionSchema, routes.table.entries.get(policyKeys.revision).value).revision;

  await apply(objectOf(kinds.NetworkPolicy, 'p'));
  const revision = revisionOf(await get(kinds.NetworkPolicy, 'p'));
  await expect.poll(() => routes.table.hasPolicies('default')).toBe(true);
  expect(reached()).toBe(revision);

  await remove(kinds.NetworkPolicy, 'p');
  await expect.poll(() => routes.table.hasPolicies('default')).toBe(false);
  const deletedAt = reached();
  expect(deletedAt).toBeGreaterThan(revision);

  let isRelisted = false;
  routes.onChange(({ whole }) => (isRelisted ||= whole));
  await apply(objectOf(kinds.ConfigMap, 'unrelated'));
  await failOver();
  await expect.poll(() => isRelisted).toBe(true);
  expect(reached()).toBe(deletedAt);
});
