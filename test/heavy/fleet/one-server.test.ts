import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { connect as connectPlainly } from 'node:net';
import { join } from 'node:path';
import { connect as connectSecurely, type TLSSocket } from 'node:tls';
import { create } from '@bufbuild/protobuf';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { homeFiles } from '../../../libs/basics/process/home.ts';
import { type BerthClient, connect } from '../../../libs/client/berth/client.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { readyPids } from '../../support/shop.ts';
import { createNetwork, type Machine, type Network, notIsolated, succeed } from './machines.ts';

const PORTS = { nats: 7422, etcd: 7479, etcdPeers: 7480 };

const sleeper = (name: string) =>
  create(kinds.Pod.schema, { metadata: { name }, spec: { containers: [{ name: 'main', command: ['sleep', '600'] }] } });

describe.skipIf(notIsolated)('one server', () => {
  let network: Network;
  let solo: Machine;
  let client: BerthClient;

  /** Trusts the cluster's CA, and shows no certificate of its own. */
  async function dial(port: number): Promise<TLSSocket> {
    const ca = await readFile(homeFiles.authority(solo.home));
    const socket = connectPlainly(port, solo.address);
    // NATS speaks first, in the clear.
    await once(socket, port === PORTS.nats ? 'data' : 'connect');
    const secured = connectSecurely({ socket, ca, host: solo.address });
    await once(secured, 'secureConnect');
    return secured;
  }

  async function serialAt(port: number): Promise<string> {
    const socket = await dial(port);
    const { serialNumber } = socket.getPeerCertificate();
    socket.on('error', () => {}).destroy();
    return serialNumber;
  }

  beforeAll(async () => {
    network = await createNetwork(2);
    solo = await network.add('solo');
    await solo.serve();
    client = await connect({ home: solo.home });
  });
  afterAll(async () => {
    client?.close();
    await network?.close();
  });

  test('it moves from LMDB to etcd by a backup, and its pod keeps running', async () => {
    await client.apply([sleeper('before')]);
    await expect.poll(() => readyPids({ client })).toHaveProperty('before');
    const pids = await readyPids({ client });
    const backup = join(solo.home, 'move.backup');
    await succeed(solo.berth(['backup', backup]));
    await solo.running().stop();

    await solo.serve('--etcd', '--restore', backup, '--certificate-lifetime', '30s');
    await expect.poll(() => succeed(solo.berth(['restore', '--release'])), { interval: 500 }).toBeDefined();
    expect(await readyPids({ client })).toEqual(pids);
  });

  test('etcd admits nobody without a certificate', async () => {
    for (const port of [PORTS.etcd, PORTS.etcdPeers]) {
      const answer = dial(port).then((socket) => socket.end('GET /version HTTP/1.0\r\n\r\n').toArray());
      await expect(answer).rejects.toThrow(/alert (bad certificate|certificate required)/);
    }
  });

  test('NATS and etcd show renewed certificates without a restart', async () => {
    const programs = await solo.supervised();
    await Promise.all(
      Object.values(PORTS).map(async (port) => {
        // A reload drops the handshakes that are under way.
        const first = await vi.waitFor(() => serialAt(port), { timeout: 30_000 });
        await expect.poll(() => serialAt(port), { interval: 500 }).not.toBe(first);
      }),
    );
    expect(await solo.supervised()).toEqual(programs);
  });

  test('NATS and etcd are started again when they die', async () => {
    const programs = Object.values(await solo.supervised());
    expect(programs).toHaveLength(2);
    for (const pid of programs) process.kill(pid, 'SIGKILL');
    await expect.poll(() => client.apply([sleeper('after')])).toBeDefined();
    await expect.poll(() => readyPids({ client })).toHaveProperty('after');
  });
});
