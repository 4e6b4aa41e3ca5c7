import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import type { BerthClient } from '../../../libs/client/berth/client.ts';
import { isReady } from '../../../libs/model/pods/pod-record.ts';
import { isMoveOver } from '../../../libs/model/volumes/moves.ts';
import { BERTH } from '../../support/deployments.ts';
import { shell } from '../../support/pods.ts';
import { setManifest } from '../../support/volumes.ts';
import { createNetwork, type Machine, succeed } from '../fleet/machines.ts';
import { apply, dataOf, eventually, release } from './release.ts';

const { connect, create, kinds } = release.package;
/** Each is a StatefulSet, named after the phase in which the release leaves its move. */
const SETS = ['starting', 'verifying', 'copying'];
/** At the moves' bandwidths this takes 40 s and 20 s, in which the release is stopped. */
const BALLAST = randomBytes(2_000_000);
const BANDWIDTHS = { starting: '', verifying: '50k', copying: '100k' };

/** Leaves one move after its switch, one with its pod stopped and its source sealed, and one in its first pass. */
async function leaveHalfDone(server: Machine, client: BerthClient, [one, other]: string[]) {
  const [ballast, hold] = ['ballast', 'hold'].map((name) => join(server.home, '..', name));
  await writeFile(ballast, BALLAST);
  const wait = 'while :; do sleep 1 & wait; done';
  const containers = {
    starting: shell(`trap exit TERM; ${wait}`, {
      readinessProbe: { exec: { command: ['test', '!', '-e', hold] }, periodSeconds: 1 },
    }),
    verifying: shell(`trap 'cp ${ballast} data/ballast; exit' TERM; ${wait}`, {
      volumeMounts: ['data', 'log'].map((name) => ({ name, mountPath: `/${name}` })),
    }),
    copying: shell(`trap exit TERM; ${wait}`),
  };
  const sources = { starting: one, verifying: one, copying: other };
  const sets = SETS.map((name) => {
    const set = setManifest(name, containers[name]);
    const annotations = { 'volume.kubernetes.io/selected-node': sources[name] };
    const [{ spec }] = set.spec.volumeClaimTemplates;
    // Two volumes are sealed, and the pod needs both back.
    const claims = name === 'verifying' ? ['data', 'log'] : ['data'];
    const volumeClaimTemplates = claims.map((claim) => ({ metadata: { name: claim, annotations }, spec }));
    return { ...set, spec: { ...set.spec, volumeClaimTemplates } };
  });
  await apply(server, ...sets);
  const before = Object.fromEntries(
    await Promise.all(SETS.map(async (name) => [name, await dataOf(client, `data-${name}-0`)])),
  );
  for (const name of ['starting', 'copying']) await writeFile(join(before[name].path, 'ballast'), BALLAST);

  await writeFile(hold, '');
  for (const name of SETS) {
    const spec = { volumeName: before[name].name, bandwidth: BANDWIDTHS[name] };
    await client.apply([create(kinds.VolumeMove.schema, { metadata: { name }, spec })]);
    await eventually(async () => {
      const { phase, checkedBytes } = (await client.get(kinds.VolumeMove, name))?.status ?? {};
      expect(phase?.toLowerCase()).toBe(name);
      if (name === 'copying') expect(checkedBytes).toBeGreaterThan(0n);
    });
  }
  expect((await client.get(kinds.VolumeMove, 'verifying'))?.status?.phase).toBe('Verifying');
  await server.running().stop();
  await rm(hold);
  return before;
}

async function expectPodsOnTheirData(client: BerthClient): Promise<void> {
  for (const name of SETS) {
    await eventually(async () => {
      const [pod, { node, path }] = await Promise.all([
        client.get(kinds.Pod, `${name}-0`),
        dataOf(client, `data-${name}-0`),
      ]);
      expect({ name, node: pod?.spec?.nodeName, ready: isReady(pod?.status) }).toEqual({ name, node, ready: true });
      expect(BALLAST.equals(await readFile(join(path, 'ballast'))), `the data of ${name}`).toBe(true);
    });
  }
}

/** A move may finish or be undone, as long as it says which and leaves one copy. */
async function expectEnded(client: BerthClient, before: Awaited<ReturnType<typeof leaveHalfDone>>): Promise<void> {
  await eventually(async () =>
    expect((await client.list(kinds.VolumeMove)).filter((move) => !isMoveOver(move))).toEqual([]),
  );
  await expectPodsOnTheirData(client);
  for (const name of SETS) {
    const { status } = (await client.get(kinds.VolumeMove, name)) ?? {};
    const hasMoved = status?.phase === 'Succeeded';
    expect(hasMoved || name !== 'starting', 'a move that has switched cannot be undone').toBe(true);
    expect(await dataOf(client, `data-${name}-0`)).toMatchObject({
      node: hasMoved ? status?.destination : status?.source,
    });
    expect(existsSync(before[name].path), `the source's copy of ${name}`).toBe(!hasMoved);
    expect((await client.get(kinds.PersistentVolume, before[name].name))?.spec?.secondCopy).toBeUndefined();
  }
}

async function startRelease(subnet: number, names: string[], ...flags: string[]) {
  const network = await createNetwork(subnet);
  onTestFinished(network.close);
  const machines = await Promise.all(names.map(network.add));
  for (const machine of machines) machine.use(release.berth);
  await machines[0].serve(...flags);
  const client = await connect({ home: machines[0].home });
  onTestFinished(() => client.close());
  return { machines, client };
}

test('half-done moves end safely when the server and its agents are upgraded together', async () => {
  const { machines, client } = await startRelease(4, ['whole'], '--nodes', '2');
  const [server] = machines;
  const nodes = (await client.list(kinds.Node)).map(({ metadata }) => metadata.name);
  const before = await leaveHalfDone(server, client, nodes);
  server.use(BERTH);
  await server.serve('--nodes', '2');
  await expectEnded(client, before);
});

test('with only the server upgraded, their pods run again, and they end once the agents follow', async () => {
  const { machines, client } = await startRelease(5, ['first', 'left', 'right'], '--nodes', '0');
  const [server, left, right] = machines;
  const token = await succeed(server.berth(['token', 'create', '--join', '--uses', '2']));
  const startAgents = () =>
    Promise.all([
      left.start('agent', '--join', token),
      right.start('agent', '--join', token, '--volume-images', 'off'),
    ]);
  await startAgents();
  const before = await leaveHalfDone(server, client, ['left', 'right']);
  server.use(BERTH);
  await server.serve('--nodes', '0');
  await expectPodsOnTheirData(client);
  await eventually(async () => {
    const messages = (await client.list(kinds.VolumeMove)).map(({ status }) => status?.message);
    expect(messages).toEqual(SETS.map(() => expect.stringContaining('is too old; upgrade it')));
  });

  await Promise.all([left, right].map((machine) => machine.running().stop()));
  for (const machine of [left, right]) machine.use(BERTH);
  await startAgents();
  await expectEnded(client, before);
  await succeed(server.berth(['volume', 'move', 'data-verifying-0']));
  await expectPodsOnTheirData(client);
});
