import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { create } from '@bufbuild/protobuf';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { ClusterSchema } from '../../../gen/berth/v1/cluster_pb.ts';
import { SecretSchema } from '../../../gen/berth/v1/config_pb.ts';
import { silentLogger as log } from '../../../libs/basics/process/logger.ts';
import { flatten, readKubeconfig } from '../../../libs/client/kubernetes/kubeconfig.ts';
import { feedOf } from '../../../libs/client/kubernetes/pod-source-feeds.ts';
import { describeFit } from '../../../libs/decisions/placement/explain/nearest.ts';
import { evaluateNodes } from '../../../libs/decisions/placement/explain/node-fit.ts';
import { toPlacementNode } from '../../../libs/decisions/placement/node.ts';
import { prioritiesFrom, toPlacementPod } from '../../../libs/decisions/placement/pod.ts';
import { chooseNode } from '../../../libs/decisions/placement/ranking/choose-node.ts';
import { ClusterState } from '../../../libs/decisions/placement/state/cluster-state.ts';
import { holdsCapacity } from '../../../libs/model/pods/pod-record.ts';
import { assemblePods } from '../../../libs/model/pods/pod-table.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { createMemoryBus } from '../../../libs/transport/bus/memory-bus.ts';
import { openTerm } from '../../../libs/transport/manager/term.ts';
import { decodeObject } from '../../../libs/transport/store/objects.ts';
import { type ClusterLink, startLink } from '../../../services/pod-source/origins/kubernetes/link.ts';
import { node, pod } from '../../support/kubernetes-objects.ts';
import { NAMESPACES, nodeShape, podShape, sample, sampleResidents } from './cases.fixture.ts';
import { range, useKubernetes } from './kubernetes.fixture.ts';

const WORLDS = Number(process.env.TEST_ORACLE_WORLDS ?? 6);
const [NODES, RESIDENTS, PROBES] = [12, 24, 60];

const kube = useKubernetes();
/** The nodes that passed kube-scheduler's own filters, by pod name. The extender turns them all down. */
const feasible = new Map();
const recorder = createServer(async (request, response) => {
  // kube-scheduler goes on asking about these pods, so the end of the file can cut a request off.
  const body = await json(request).catch(() => undefined);
  if (body === undefined) return void response.destroy();
  const { Pod, NodeNames } = body;
  feasible.set(Pod.metadata.name, NodeNames.toSorted());
  response.end(
    JSON.stringify({
      NodeNames: [],
      FailedAndUnresolvableNodes: Object.fromEntries(NodeNames.map((name) => [name, 'recorded'])),
    }),
  );
});
const seen = { reasons: new Set(), cases: 0, split: 0 };
let link: ClusterLink;

beforeAll(async () => {
  await once(recorder.listen(0, '127.0.0.1'), 'listening');
  const urlPrefix = `http://127.0.0.1:${recorder.address().port}`;
  for (const [name, labels] of Object.entries(NAMESPACES).slice(1))
    await kube.create({ kind: 'Namespace', metadata: { name, labels } });
  await kube.startScheduler({ extenders: [{ urlPrefix, filterVerb: 'filter', nodeCacheCapable: true }] });

  const { term, begin } = openTerm({ id: 1n, fence: undefined, signal: kube.signal, log });
  await begin();
  const kubeconfig = Buffer.from(await flatten(await readKubeconfig(await kube.kubeconfig())));
  link = await startLink(term, {
    bus: createMemoryBus({ log }),
    record: () => {},
    allowExec: false,
    cluster: create(ClusterSchema, { metadata: { name: 'k' }, spec: { schedulerName: 'berth', observe: true } }),
    secret: create(SecretSchema, { type: 'berth/kubeconfig', data: { kubeconfig } }),
  });
});
afterAll(() => recorder.close().closeAllConnections());

/** What pod-source would send the scheduler. */
const entriesOf = ({ collection }) =>
  [...(link.feed(feedOf('k', collection).feed)?.sync({ term: 0n, revision: 0n }) ?? [])].flatMap(
    ({ entries }) => entries,
  );
const objectsOf = (kind) => entriesOf(kind).map((entry) => decodeObject(kind, entry));
const manifestOf = (name, { metadata, spec }, more = {}) =>
  pod(name, { ...spec, schedulerName: 'default-scheduler', terminationGracePeriodSeconds: 3600, ...more }, metadata);

async function buildWorld(seed, hosts) {
  for (const name of Object.keys(NAMESPACES))
    await kube.admin.call('DELETE', `/api/v1/namespaces/${name}/pods?gracePeriodSeconds=0`);
  await kube.admin.call('DELETE', '/api/v1/nodes');
  await kube.createAll(sample(nodeShape, NODES, seed).map((shape, index) => node(hosts[index], shape)));
  await Promise.all(
    sampleResidents(hosts, RESIDENTS, seed).map(async ({ pod: shape, host, fate }, index) => {
      await kube.create(manifestOf(`resident-${index}`, shape, { nodeName: host }));
      const path = `/api/v1/namespaces/${shape.metadata.namespace}/pods/resident-${index}`;
      if (fate === 'stopping') await kube.admin.call('DELETE', path);
      if (fate === 'ended')
        await kube.admin.call('PATCH', `${path}/status`, { body: { status: { phase: 'Succeeded' } } });
    }),
  );
  // kube-scheduler has caught up once a pod that any node would take is offered the new ones, and no others.
  let canaries = 0;
  const tolerant = { containers: [{ name: 'app', image: 'app' }], tolerations: [{ operator: 'Exists' }] };
  await expect
    .poll(async () => {
      const name = `canary-${seed}-${++canaries}`;
      await kube.create(manifestOf(name, { spec: tolerant }));
      await expect.poll(() => kube.condition(name)).toBeDefined();
      return kube.condition(name).message;
    })
    .toContain(`0/${NODES} nodes`);
}

test.each(range(WORLDS))(
  'the nodes that Berth finds feasible are those that kube-scheduler does (seed %i)',
  async (seed) => {
    const hosts = range(NODES).map((index) => `w${seed}-${index}`);
    await buildWorld(seed, hosts);
    const probes = sample(podShape(hosts, 4), PROBES, 1_000 + seed).map((shape, index) =>
      manifestOf(`probe-${seed}-${index}`, shape),
    );
    await kube.createAll(probes);
    const triedProbes = () =>
      assemblePods(entriesOf(kinds.Pod)).filter(
        ({ key, status }) => key.includes(`/probe-${seed}-`) && status.conditions.length > 0,
      );
    await expect.poll(() => triedProbes().length, { interval: 200 }).toBe(PROBES);

    const state = new ClusterState();
    const describe = (record) => toPlacementPod(record, prioritiesFrom([]), 0);
    for (const { metadata } of objectsOf(kinds.Namespace)) state.setNamespace(metadata.name, metadata.labels);
    for (const each of objectsOf(kinds.Node)) state.setNode(toPlacementNode(each, each.status));
    for (const record of assemblePods(entriesOf(kinds.Pod)).filter(holdsCapacity))
      state.place(describe(record), record.node);

    for (const record of triedProbes()) {
      const { name } = record.metadata;
      const fits = evaluateNodes(state, describe(record));
      const theirs = feasible.get(name) ?? [];
      const ours = fits.flatMap(({ node: host, failures }) => (failures.length === 0 ? [host] : []));
      const evidence = [
        JSON.stringify(probes.find(({ metadata }) => metadata.name === name)),
        record.status.conditions[0].message,
        ...fits.filter((each) => theirs.includes(each.node)).map((each) => `${each.node} ${describeFit(each)}`),
      ].join('\n');
      expect.soft(ours.toSorted(), evidence).toEqual(theirs);
      // The indexed search that really places pods is other code than evaluateNodes.
      expect
        .soft(theirs.length > 0 ? theirs : [undefined], evidence)
        .toContain(chooseNode(state, describe(record))?.node.name);
      for (const { failures } of fits) if (failures.length === 1) seen.reasons.add(failures[0].reason);
      seen.cases++;
      if (ours.length > 0 && ours.length < NODES) seen.split++;
    }
  },
);

test('the cases turn on every rule, and most of them split the fleet', () => {
  expect(seen.cases).toBeGreaterThan(300);
  expect(seen.split).toBeGreaterThan(seen.cases / 2);
  expect([...seen.reasons].sort()).toEqual([
    'cordoned',
    'host-port',
    'node-affinity',
    'node-selector',
    'pod-affinity',
    'pod-anti-affinity',
    'resource',
    'taint',
    'topology-spread',
  ]);
});
