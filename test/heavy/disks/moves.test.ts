import { existsSync } from 'node:fs';
import { readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { applyAll, readyPods } from '../../support/pods.ts';
import { recordWriter, refusalOf, setManifest, succeed, volumeOf } from '../../support/volumes.ts';
import { useFleet } from './fleet.ts';

const { cluster, restart, kill } = useFleet();
const berth = (...args: string[]) => succeed(cluster(), ...args);
const outside = (name: string) => join(cluster().home, name);
const linesOf = async (file: string) => (await readFile(file, 'utf8')).split('\n').filter(Boolean);
const otherThan = (node: string) => (node === 'n1' ? 'n2' : 'n1');

beforeAll(async () => {
  await Promise.all([restart('n1'), restart('n2')]);
  const writer = recordWriter(outside('acknowledged'));
  const rewrite = 'head -c 4000000 /dev/urandom 1<> data/ballast';
  // It holds a lock for as long as it lives. Slow to stop and to be ready, and with a last change to copy, it keeps
  // the move in each phase for long enough to be killed there.
  const script = `exec 9> ${outside('lock')}; flock -n 9 || touch ${outside('two-writers')}
    ${writer.command[2].replace('trap exit TERM', `trap '${rewrite}; sleep 0.5; exit' TERM`)}`;
  const container = { ...writer, command: ['sh', '-c', `${rewrite}; ${script}`] };
  const readinessProbe = {
    exec: { command: ['test', '!', '-e', outside('unready')] },
    initialDelaySeconds: 1,
    periodSeconds: 1,
  };
  await applyAll(cluster(), setManifest('db', { ...container, readinessProbe }));
  await readyPods(cluster(), 'db', 1);
});

test.each(['source', 'destination', 'leader'])(
  'with the %s killed in each phase of a drain, every acknowledged record survives and there is one writer',
  async (victim) => {
    const before = await volumeOf(cluster(), 'data-db-0');
    const destination = otherThan(before.node);
    const victims = { source: [before.node], destination: [destination], leader: ['controller', 'command-delivery'] }[
      victim
    ];
    const draining = berth('node', 'drain', before.node, '--bandwidth', '4M');
    const name = `drain-${before.name}-${before.dataGeneration}`;
    const phase = async () => (await cluster().client.get(kinds.VolumeMove, name))?.status?.phase ?? '';
    const phases = ['Copying', 'Stopping', 'Verifying', 'Starting', 'Freeing', 'Succeeded'];
    const killedIn: string[] = [];
    while (true) {
      let now = '';
      const isNew = async () => {
        now = await phase();
        return phases.includes(now) && !killedIn.includes(now) ? 'a new phase' : now;
      };
      await expect.poll(isNew, { interval: 5 }).toBe('a new phase');
      if (now === 'Succeeded') break;
      killedIn.push(now);
      await Promise.all(victims?.map((each) => restart(each)) ?? []);
    }
    expect(await draining).toContain('drained');
    // A phase that needs nothing of the victim can pass while it is down.
    expect(killedIn.length, killedIn.join()).toBeGreaterThanOrEqual(3);

    const after = await volumeOf(cluster(), 'data-db-0');
    expect(after).toMatchObject({ node: destination, sizeEnforced: true });
    expect(existsSync(before.path)).toBe(false);
    await expect.poll(async () => (await linesOf(outside('acknowledged.db-0'))).at(-1)).toContain(destination);
    const acknowledged = (await linesOf(outside('acknowledged.db-0'))).map((line) => Number.parseInt(line, 10));
    const records = (await linesOf(join(after.path, 'records'))).map(Number);
    expect(records).toEqual(records.map((_, index) => index + 1));
    // A record that was lost would have had its number given out again.
    expect(acknowledged).toEqual([...new Set(acknowledged)].filter((number) => number <= records.length));
    expect(existsSync(outside('two-writers'))).toBe(false);
    await berth('node', 'uncordon', before.node);
  },
);

test('a move that is cancelled with its pod stopped and its destination dead gives the pod its volume back', async () => {
  const before = await volumeOf(cluster(), 'data-db-0');
  await berth('volume', 'move', 'data-db-0', '--bandwidth', '2M', '--detach');
  const phases = async () => (await cluster().client.list(kinds.VolumeMove)).map(({ status }) => status?.phase);
  await expect.poll(phases, { interval: 20 }).toContain('Verifying');
  await kill(otherThan(before.node));
  const cancelling = berth('volume', 'cancel', 'data-db-0');
  await readyPods(cluster(), 'db', 1);
  await restart(otherThan(before.node));
  expect(await cancelling).toContain('cancelled');
  expect(await volumeOf(cluster(), 'data-db-0')).toEqual(before);
});

test('a source that is deleted while it is sealed, and joins again, gives the pod its volume back', async () => {
  const { node } = await volumeOf(cluster(), 'data-db-0');
  await berth('volume', 'move', 'data-db-0', '--bandwidth', '2M', '--detach');
  const phases = async () => (await cluster().client.list(kinds.VolumeMove)).map(({ status }) => status?.phase);
  await expect.poll(phases, { interval: 20 }).toContain('Verifying');
  await kill(node);
  await berth('delete', 'node', node);
  await expect.poll(phases).toContain('Failed');
  await restart(node);
  await readyPods(cluster(), 'db', 1);
  expect(await volumeOf(cluster(), 'data-db-0')).toMatchObject({ node, copies: [] });
});

test("a node that is gone for good takes the operator's word, and its data is retained", async () => {
  const before = await volumeOf(cluster(), 'data-db-0');
  const replace = ['volume', 'replace', 'data-db-0', '--empty'];
  expect(await refusalOf(cluster(), ...replace)).toContain('is in use by db-0');
  expect(await refusalOf(cluster(), ...replace, '--node-is-gone')).toContain('it is Ready');
  await kill(before.node);
  await berth('delete', 'node', before.node);
  await expect.poll(() => refusalOf(cluster(), 'volume', 'move', 'data-db-0')).toContain('is Lost');

  await berth(...replace, '--node-is-gone');
  await readyPods(cluster(), 'db', 1);
  expect((await volumeOf(cluster(), 'data-db-0')).node).toBe(otherThan(before.node));
  expect((await cluster().client.get(kinds.PersistentVolume, before.name))?.status?.phase).toBe('Released');
});

test("a destination that is lost after the switch leaves the source's copy, which a cancellation goes back to", async () => {
  const before = await volumeOf(cluster(), 'data-db-0');
  const destination = otherThan(before.node);
  await restart(destination);
  await expect.poll(() => berth('node', 'drain', before.node, '--plan')).toContain(`runs on ${destination}`);
  await writeFile(join(before.path, 'kept'), 'written before the move');
  await writeFile(outside('unready'), '');
  await berth('volume', 'move', 'data-db-0', '--detach');
  const messages = async () =>
    (await cluster().client.list(kinds.VolumeMove)).map(({ status }) => status?.message).join();
  await expect.poll(messages).toContain('is kept until db-0 is ready');
  const switched = { node: destination, dataGeneration: before.dataGeneration + 1 };
  expect(await volumeOf(cluster(), 'data-db-0')).toMatchObject(switched);
  expect(await refusalOf(cluster(), 'volume', 'cancel', 'data-db-0')).toContain('too late');
  await kill(destination);
  await berth('delete', 'node', destination);
  await expect.poll(messages).toContain(`"berth volume cancel" goes back to the copy on ${before.node}`);

  await rm(outside('unready'));
  expect(await berth('volume', 'cancel', 'data-db-0')).toContain('cancelled');
  await readyPods(cluster(), 'db', 1);
  expect(await volumeOf(cluster(), 'data-db-0')).toEqual(before);
  expect(await readFile(join(before.path, 'kept'), 'utf8')).toBe('written before the move');
});
