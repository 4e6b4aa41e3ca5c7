import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { ReplicaService } from '../../../../gen/berth/internal/v1/replica_service_pb.ts';
import { NodeSpecSchema } from '../../../../gen/berth/v1/cluster_pb.ts';
import { DataStateSchema } from '../../../../gen/berth/v1/volume_pb.ts';
import { claim, mounts } from '../../../../libs/decisions/placement/disks/disks.fixture.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { listAll } from '../../../../libs/model/resources/list-all.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { createClient } from '../../../../libs/transport/rpc/client.ts';
import { createLeaderChannel } from '../../../../libs/transport/rpc/leader-channel.ts';
import { closing } from '../../../../test/support/services.ts';
import { startController, workload } from '../../controller.fixture.ts';
import { replicated } from './replicas.fixture.ts';

/** The claims a and b, on n1 with replicas on n2, and a workload of `kind` whose pod uses both. */
async function startGroup(kind, replication = {}) {
  const cluster = await startController({ flags: { nodeUnknownAfter: '1500ms', volumeRetry: '50ms' } });
  const { store, fleet, get } = cluster;
  const names = ['a', 'b'];
  const objects = names.flatMap((name) => [claim(name, '1Mi'), replicated(name, ['n2'], replication)]);
  await store.write(objects.map(putObject));
  const report = (change = {}) => {
    const whole = { ageMs: 2_000, generation: 1, capture: 'c' };
    const replicas = names.map((name) => ({ volume: `pv-${name}`, id: `${name}@n2`, ...whole, ...change }));
    fleet.replication.set('n2', { replicas });
  };
  report();
  fleet.full.add('n2');
  const pod = {
    volumes: mounts(...names).map((volume) => ({
      name: volume.name,
      persistentVolumeClaim: { claimName: volume.persistentVolumeClaim.claimName },
    })),
  };
  await cluster.rollOut(workload(kind, 'db', 'v1', { replicas: 1, pod }), 1);
  fleet.full.clear();
  const volume = (name = 'a') => get(kinds.PersistentVolume, `pv-${name}`);
  await expect.poll(async () => (await volume()).status.replicas).toMatchObject([{ node: 'n2', state: 'Current' }]);
  const service = createClient(ReplicaService, closing(createLeaderChannel(cluster.context, 'controller')));
  return {
    ...cluster,
    report,
    volume,
    service,
    fence: async () => (await volume()).spec.replication.fence,
    ask: async (request = {}) => (await service.beginFailover({ request: { claim: 'a', ...request } })).response,
    setData: (name: string, state: string) =>
      cluster.edit(kinds.PersistentVolume, `pv-${name}`, ({ status }) => {
        status.data = create(DataStateSchema, { state });
      }),
  };
}

test('a dead primary fails over unasked, whole and with its pod, after a lifted fence and a new leader', async () => {
  const automatic = { failover: 'Automatic', leaseMilliseconds: 1_000 };
  const { fleet, report, volume, fence, failOver, podsOf, store, service } = await startGroup(
    kinds.StatefulSet,
    automatic,
  );
  const [before] = podsOf('db');
  report({ primarySilentMs: 1_000 });
  fleet.silent.add('n1');
  await expect.poll(fence).toMatchObject({ node: 'n2', requested: false });
  const first = await fence();
  fleet.silent.delete('n1');
  await expect.poll(fence).toBeUndefined();
  fleet.silent.add('n1');
  await expect.poll(fence).toBeDefined();
  const { id } = await fence();
  expect([id === first.id, (await volume('b')).spec.replication.fence.id]).toEqual([false, id]);

  report({ primarySilentMs: 1_000, fence: id });
  await failOver();
  await expect.poll(async () => (await volume()).spec.allocation.node).toBe('n2');
  for (const { spec, status, metadata } of [await volume('a'), await volume('b')]) {
    expect(spec).toMatchObject({ dataGeneration: 2, copies: [{ role: 'Clone', allocation: { node: 'n2' } }] });
    expect(spec.replication.fence).toBeUndefined();
    expect(await store.getObject(kinds.PersistentVolume, status.lastFailover.divergedVolume)).toMatchObject({
      spec: {
        allocation: { node: 'n1' },
        persistentVolumeReclaimPolicy: 'Retain',
        divergedFrom: { volume: { uid: metadata.uid }, generation: 1 },
      },
      status: { phase: 'Released', provisioned: true },
    });
  }
  await expect
    .poll(() => podsOf('db').map(({ node, metadata }) => [node, metadata.uid === before.metadata.uid]))
    .toEqual([['n2', false]]);
  expect((await service.describeCopies({})).volumes).toMatchObject([{ node: 'n2', wanted: 2, replicas: [] }, {}]);
  await expect
    .poll(async () => (await listAll(store, kinds.Event)).map(({ message }) => message).join())
    .toMatch(/to n2, whose copy was \ds old/);
});

test('a live primary with lost data must confirm its fence, and its diverged volume outlives the claim', async () => {
  const cluster = await startGroup(kinds.Deployment);
  const { fleet, report, volume, fence, ask, setData, podsOf, get, service } = cluster;
  expect(await ask()).toMatchObject({ source: 'n1', destination: 'n2', volumes: ['pv-a', 'pv-b'], shouldMove: true });
  await setData('b', 'Missing');
  expect([(await ask({ dryRun: true })).shouldMove, await fence()]).toEqual([false, undefined]);
  await ask();
  const { id } = await fence();
  // Only the primary's node can confirm, and only the copy's own node can speak for it.
  report({ fence: id, ageMs: 9_000 });
  fleet.replication.get('n2').stoppedFor = [id];
  fleet.replication.set('n1', { replicas: [{ volume: 'pv-a', id: 'a@n2', ageMs: 0 }] });
  await expect
    .poll(async () => (await service.describeCopies({})).volumes[0].replicas[0].ageSeconds)
    .toBeGreaterThan(9);
  expect((await ask({ dryRun: true })).source).toBe('n1');

  fleet.full.add('n1');
  fleet.replication.set('n1', { stoppedFor: [id] });
  await expect.poll(() => podsOf('db').map(({ node }) => node)).toEqual(['n2']);
  const { divergedVolume } = (await volume()).status.lastFailover;
  await cluster.remove(kinds.PersistentVolumeClaim, 'a');
  await expect.poll(async () => (await volume()).status.phase).toBe('Wiping');
  expect((await get(kinds.PersistentVolume, divergedVolume)).status.phase).toBe('Released');
});

test("a deleted volume's record outlasts its replicas, unless their node is deleted", async () => {
  const { fleet, volume, remove, setData } = await startGroup(kinds.Deployment);
  for (const name of ['a', 'b']) await remove(kinds.PersistentVolumeClaim, name);
  for (const name of ['a', 'b']) {
    await expect.poll(async () => (await volume(name)).spec.copies.map(({ role }) => role)).toContain('Discarded');
    await setData(name, 'Wiped');
  }
  fleet.replication.set('n2', {
    replicas: [
      { volume: 'pv-a', id: 'a@n2', wiped: true },
      { volume: 'pv-b', id: 'other', wiped: true },
    ],
  });
  await expect.poll(volume).toBeUndefined();
  fleet.silent.add('n2');
  await expect.poll(async () => (await volume('b')).status.replicationMessage).toContain('berth delete node n2');
  await remove(kinds.Node, 'n2');
  await expect.poll(() => volume('b')).toBeUndefined();
});

test("a failover warns if the pod cannot run on the replica's node", async () => {
  const { edit, volume, ask } = await startGroup(kinds.Deployment);
  await edit(kinds.Node, 'n2', (node) => {
    node.spec = create(NodeSpecSchema, { taints: [{ key: 'gpu', effect: 'NoSchedule' }] });
  });
  await expect
    .poll(async () => (await ask({ dryRun: true })).warnings.join())
    .toMatch(/cannot run on n2, which has the taint gpu/);
  expect((await volume()).status.replicas).toMatchObject([{ node: 'n2' }]);
});

test('a drain waits for the replicas on its node, unless it leaves volumes, and uncordoning ends it', async () => {
  const { rpc, get, edit } = await startGroup(kinds.Deployment);
  const marks = async () => Object.keys((await get(kinds.Node, 'n2')).metadata.annotations);
  expect([(await rpc.drain({ node: 'n2', cordon: true, leaveVolumes: true })).remaining, await marks()]).toEqual([
    [],
    [],
  ]);
  expect(await rpc.drain({ node: 'n2', cordon: true })).toMatchObject({
    remaining: [{ volumes: ['default/a'] }, { volumes: ['default/b'] }],
    warnings: [],
  });
  expect(await marks()).toEqual(['berth/drain-replicas']);
  await edit(kinds.Node, 'n2', ({ spec }) => {
    spec.unschedulable = false;
  });
  await expect.poll(marks).toEqual([]);
});
