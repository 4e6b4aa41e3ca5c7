import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFile, writeFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { PeerLink } from '../../services/agent/disks/transfer/network/link.ts';
import { createTransferKeys, secureAsDestination } from '../../services/agent/disks/transfer/network/secure.ts';
import { useCluster } from '../support/cluster.ts';
import { freePort } from '../support/ports.ts';
import { QUICK_VOLUMES, succeed, volumeOf } from '../support/volumes.ts';

// Three agents are given one port. The two that do not get it cannot be reached, like nodes behind a firewall.
const port = await freePort();
const env = { ...QUICK_VOLUMES, BERTH_VOLUME_IMAGES: 'off', BERTH_TRANSFER_PORT: `${port}` };
const cluster = useCluster({ nodes: 3, env });
const berth = (...args: string[]) => succeed(cluster(), ...args);

async function nodes() {
  const list = () => cluster().client.list(kinds.NodeLocalStorage);
  await expect.poll(list).toHaveLength(3);
  const all = (await list()).map(({ metadata, status }) => ({ name: metadata.name, ...status.transfer }));
  const [open, ...closed] = all.sort((a, b) => b.port - a.port);
  expect(all.map((each) => each.port)).toEqual([port, 0, 0]);
  return { open, closed };
}

test('data goes straight between two nodes if either reaches the other, and else through the API', async () => {
  const { open, closed } = await nodes();
  await berth('volume', 'create', 'travels', '--size', '16Mi', '--node', open.name);
  const content = randomBytes(3 << 20);
  await writeFile(join((await volumeOf(cluster(), 'travels')).path, 'file'), content);
  const moveTo = ({ name }) => berth('volume', 'move', 'travels', '--to', name);

  expect(await moveTo(closed[0])).toMatch(/sent 3 MiB\n/);
  expect(await moveTo(closed[1])).toMatch(/sent 3 MiB through the API\n/);
  expect(await moveTo(open)).toMatch(/sent 3 MiB\n/);
  expect((await readFile(join((await volumeOf(cluster(), 'travels')).path, 'file'))).equals(content)).toBe(true);
});

test("a volume is given out only during a transfer, and only to the holder of its destination's key", async () => {
  const { open, closed } = await nodes();
  await berth('volume', 'create', 'kept', '--size', '16Mi', '--node', open.name);
  const { name: volume, path } = await volumeOf(cluster(), 'kept');
  await writeFile(join(path, 'file'), randomBytes(4 << 20));
  const sourceUid = (await cluster().client.get(kinds.PersistentVolume, volume)).metadata.uid;
  async function greet() {
    const socket = connect(port, '127.0.0.1');
    await once(socket, 'connect');
    const link = new PeerLink(socket);
    await link.send({ case: 'hello', value: { volume, sourceUid } });
    await link.receive('welcome');
    return link.release();
  }
  await expect(greet()).rejects.toThrow('has no part in a transfer');

  await berth('volume', 'move', 'kept', '--to', closed[0].name, '--bandwidth', '100Ki', '--detach');
  const move = async () =>
    (await cluster().client.list(kinds.VolumeMove)).find(({ spec }) => spec.volumeName === volume);
  // The first pass is far from over, and what it has sent already shows.
  await expect.poll(async () => (await move()).status?.sentBytes).toBeGreaterThan(0n);
  expect((await move()).status.passes).toBe(0);
  const secret = createTransferKeys().secretWith(open.publicKey, volume);
  await expect(secureAsDestination(await greet(), secret)).rejects.toThrow('did not prove its key');
  await berth('volume', 'cancel', 'kept');
});
