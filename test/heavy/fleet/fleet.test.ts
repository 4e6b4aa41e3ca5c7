import { cp, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { ServerService } from '../../../gen/berth/v1/server_service_pb.ts';
import { readSecret } from '../../../libs/basics/files/private-files.ts';
import { homeFiles } from '../../../libs/basics/process/home.ts';
import { birthOf } from '../../../libs/basics/process/process-lock.ts';
import { packageVersion } from '../../../libs/basics/process/version.ts';
import { type BerthClient, connect } from '../../../libs/client/berth/client.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { startCheckout } from '../../support/apps.ts';
import { environmentFor } from '../../support/deployments.ts';
import { expectRun } from '../../support/outcomes.ts';
import { readyPids, SHOP } from '../../support/shop.ts';
import { createNetwork, type Machine, type Network, notIsolated, succeed } from './machines.ts';

const SHOP_HOST = 'web.default.localhost';
const minorsAhead = (by: number): string =>
  packageVersion().replace(/\.(\d+)\./, (_, minor) => `.${Number(minor) + by}.`);

// One story: each test goes on from where the last left the fleet.
describe.skipIf(notIsolated)('three servers and an agent', () => {
  let network: Network;
  let [s1, s2, s3, worker, laptop]: Machine[] = [];
  let client: BerthClient;
  let commit: string;
  let pids: Record<string, number>;

  const servers = () => createClient(ServerService, client.channel);
  const invite = async (): Promise<string> => (await servers().createServerToken({ lifetimeSeconds: 600 })).token;
  const roster = async (): Promise<string[]> =>
    (await servers().listServers({})).servers.map(({ name, state }) => `${name} ${state}`);
  async function podOn({ name }: Machine): Promise<string> {
    const pods = await client.list(kinds.Pod, { labelSelector: 'app=web' });
    return pods.find(({ spec }) => spec?.nodeName === name)?.metadata?.name ?? `none on ${name}`;
  }

  beforeAll(async () => {
    network = await createNetwork(1);
    [s1, s2, s3, worker, laptop] = await Promise.all(['s1', 's2', 's3', 'worker', 'laptop'].map(network.add));
  });
  afterAll(async () => {
    client?.close();
    await network?.close();
  });

  test('an agent joins with the line that the first server prints, and two servers with a token each', async () => {
    await s1.serve('--etcd');
    const [, nodeToken = ''] = await s1.running().waitFor(/^ +berth agent --join (\S+)\n/m);
    client = await connect({ home: s1.home, address: [s1.api, s2.api, s3.api].join() });
    const token = await succeed(s1.berth(['server', 'token']));
    const asServer = (given: string) => s3.berth(['up', '--listen', s3.address, '--join', given]);
    expect((await asServer(nodeToken)).stderr).toContain("s3 cannot join: that token is not a server's");

    await Promise.all([worker.start('agent', '--join', nodeToken), s2.serve('--join', token)]);
    const [serverAgain, nodeAgain] = await Promise.all([asServer(token), laptop.berth(['agent', '--join', nodeToken])]);
    expect(serverAgain).toMatchObject({ code: 1, stderr: expect.stringContaining('has been used or revoked') });
    expect(nodeAgain).toMatchObject({ code: 1, stderr: expect.stringContaining('already been used, by worker') });

    await s3.serve('--join', await invite());
    expect(await roster()).toEqual(['s1 Up', 's2 Up', 's3 Up']);
  });

  test('from another machine, a user logs in and deploys the example, which every router serves', async () => {
    const input = await readSecret(homeFiles.adminToken(s2.home));
    await succeed(
      laptop.berth(['login', [s1.api, s2.api, s3.api].join(), '--ca', homeFiles.authority(s2.home)], { input }),
    );
    const example = await readFile(SHOP, 'utf8');
    const shop = example.replace('replicas: 3', 'replicas: 4');
    await succeed(laptop.berth(['apply', '-f', '-', '--wait'], { input: shop }));
    const pod = await podOn(worker);
    for (const machine of [s1, s2, s3, worker])
      await expect.poll(() => machine.fetch(SHOP_HOST)).toContain(`from ${pod} `);
  });

  test('logs and exec work through any server', async () => {
    const [onWorker, onServer] = [await podOn(worker), await podOn(s1)];
    const outputs = await Promise.all(
      [
        s1.berth(['logs', onWorker]),
        s2.berth(['exec', onServer, '--', 'printenv', 'POD_IP']),
        s3.berth(['exec', onWorker, '--', 'printenv', 'POD_IP']),
      ].map(succeed),
    );
    expect(outputs).toEqual([expect.stringContaining('Listening on port'), s1.address, worker.address]);
  });

  test('code sent to the first server is built and run', async () => {
    const here = await startCheckout({ home: s1.home, env: environmentFor(s1.home, {}) });
    await cp(join(SHOP, '..', 'hello'), here.folder, { recursive: true });
    await expectRun(here.berth('app', 'create', 'hello'), 0);
    await expectRun(here.push({}), 0);
    commit = (await here.git('rev-parse', 'HEAD')).stdout.trim();
    await expect.poll(() => worker.fetch('hello-default.localhost')).toBe('Hello from v1\n');
    pids = await readyPids({ client });
  });

  test('the first server is killed, takes its programs with it, and the fleet goes on', async () => {
    const programs = await s1.supervised();
    expect(Object.keys(programs).sort()).toEqual(['etcd', 'nats-server']);
    // The agent was told of only this server when it joined.
    await Promise.all([s1.running().stop('SIGKILL'), worker.running().stop()]);
    await expect.poll(() => Object.values(programs).filter((pid) => birthOf(pid))).toEqual([]);
    await worker.start('agent');
    await expect.poll(roster).toEqual(['s1 Down', 's2 Up', 's3 Up']);

    const late = {
      containers: [{ name: 'main', command: ['sleep', '600'] }],
      nodeSelector: { 'kubernetes.io/hostname': 'worker' },
    };
    const input = JSON.stringify({ apiVersion: 'v1', kind: 'Pod', metadata: { name: 'late' }, spec: late });
    await succeed(laptop.berth(['apply', '-f', '-', '--wait'], { input }));
    // The app's code went to the dead server.
    await succeed(s2.berth(['app', 'scale', '-a', 'hello', 'web=2']));
    const there = await startCheckout({ home: s3.home, env: environmentFor(s3.home, {}) });
    await expectRun(there.berth('app', 'remote', '-a', 'hello'), 0, s3.address);
    await expectRun(there.git('ls-remote', 'berth'), 0, `${commit}\trefs/heads/main`);
    pids = { ...(await readyPids({ client })), ...pids };
    expect(pids.late).toBeGreaterThan(0);
  });

  test('an upgrade replaces each process in turn, and no pod', async () => {
    for (const server of [s1, s2, s3]) {
      await server.running().stop();
      await server.install(minorsAhead(1));
      await server.serve();
    }
    await worker.running().stop();
    await worker.install(minorsAhead(3));
    const tooNew = worker.start('agent');
    await worker.running().waitFor(/node worker runs Berth .* at most one minor version apart/);
    await worker.running().stop();
    await expect(tooNew).rejects.toThrow('ended before');
    await worker.install(minorsAhead(1));
    await worker.start('agent');

    const versions = async () => (await client.list(kinds.Node)).map(({ status }) => status?.nodeInfo?.agentVersion);
    await expect.poll(versions).toEqual(Array(4).fill(minorsAhead(1)));
    expect(await readyPids({ client })).toEqual(pids);
    expect(Object.values(pids).filter((pid) => !birthOf(pid))).toEqual([]);
  });

  test('a dead server is removed, cannot come back unasked, and is replaced', async () => {
    expect((await s2.berth(['server', 'remove', 's3'])).stderr).toContain('s3 is up');
    await s3.running().stop();
    await succeed(s2.berth(['server', 'remove', 's3']));
    expect((await s3.berth(['up', '--listen', s3.address])).stderr).toContain('s3 was removed from its cluster');
    await s3.serve('--join', await invite());
    expect(await roster()).toEqual(['s1 Up', 's2 Up', 's3 Up']);
    expect(await readyPids({ client })).toEqual(pids);
  });

  test('with no majority a server boots its pods from disk, and can be told to go on alone', async () => {
    const name = await podOn(s2);
    await Promise.all([s1, s2, s3].map((server) => server.running().stop('SIGKILL')));
    process.kill(pids[name] as number, 'SIGKILL');
    const waiting = s2.serve();
    await expect.poll(() => s2.fetch(SHOP_HOST)).toContain(`from ${name} `);
    await s2.running().stop('SIGKILL');
    await expect(waiting).rejects.toThrow('ended before');

    await s2.serve('--force-alone');
    // The client still has the first server's token, which went with that server.
    await expect(roster()).rejects.toThrow('revoked');
    client.close();
    client = await connect({ home: s2.home });
    expect(await roster()).toEqual(['s2 Up']);
    expect(await readyPids({ client })).toHaveProperty('late', pids.late);
  });
});
