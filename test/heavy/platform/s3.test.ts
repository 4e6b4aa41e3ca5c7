import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { AwsClient } from 'aws4fetch';
import { expect, onTestFinished, test } from 'vitest';
import { openS3Store } from '../../../services/api/platform/blobs/s3.ts';
import { serverSaying, startCheckout } from '../../support/apps.ts';
import { startCluster } from '../../support/cluster.ts';
import { expectRun } from '../../support/outcomes.ts';
import { startProcess } from '../../support/processes.ts';
import { notIsolated } from '../containers/isolation.ts';

const KEYS = { AWS_ACCESS_KEY_ID: 'berth', AWS_SECRET_ACCESS_KEY: 'not-a-real-key' };
const BUCKET = 'http://127.0.0.1:8333/slugs';

/** SeaweedFS, on its usual ports: the suite has a network of its own. */
async function startS3(): Promise<void> {
  const folder = await mkdtemp(join(tmpdir(), 'berth-s3-'));
  const credentials = [{ accessKey: KEYS.AWS_ACCESS_KEY_ID, secretKey: KEYS.AWS_SECRET_ACCESS_KEY }];
  await writeFile(
    join(folder, 's3.json'),
    JSON.stringify({ identities: [{ name: 'berth', credentials, actions: ['Admin'] }] }),
  );
  const flags = {
    ip: '127.0.0.1',
    dir: folder,
    'master.peers': 'none',
    'master.telemetry': false,
    'master.volumeSizeLimitMB': 16,
    'volume.max': 50,
    'filer.localSocket': join(folder, 'filer.sock'),
    s3: true,
    's3.config': join(folder, 's3.json'),
    's3.localSocket': join(folder, 's3.sock'),
  };
  const server = startProcess('weed', ['server', ...Object.entries(flags).map(([name, value]) => `-${name}=${value}`)]);
  onTestFinished(() => server.stop('SIGKILL').then(() => rm(folder, { recursive: true })));
  const client = new AwsClient({
    accessKeyId: credentials[0].accessKey,
    secretAccessKey: credentials[0].secretKey,
    service: 's3',
  });
  await expect.poll(async () => (await client.fetch(BUCKET, { method: 'PUT' })).status, { interval: 200 }).toBe(200);
}

test.skipIf(notIsolated)('slugs on S3 outlive the API that took them, and go with their app', async () => {
  await startS3();
  const cluster = await startCluster({
    env: { ...KEYS, BERTH_SLUG_STORE: `s3+${BUCKET}/berth`, BERTH_SLUG_SWEEP_PERIOD: '3s' },
  });
  onTestFinished(cluster.close);
  const here = await startCheckout(cluster);
  await here.berth('app', 'create', 'shop');
  await expectRun(here.push({ Procfile: 'web: node web.js', 'web.js': serverSaying('one') }), 0);

  await cluster.kill('SIGKILL');
  await rm(join(cluster.home, 'api'), { recursive: true });
  await cluster.restart();
  await expectRun(here.berth('config', 'set', 'A=1'), 0, 'Deployed v2');
  expect(JSON.parse((await cluster.fetch('shop-default.localhost')).body)).toMatchObject({
    text: 'one',
    env: { A: '1' },
  });

  const stored = async (keys = KEYS) => {
    const found = [];
    for await (const { key } of openS3Store(BUCKET, keys).list()) found.push(key);
    return found;
  };
  await expect.poll(stored).toEqual([expect.stringMatching(/^berth\/.*\/sha256-/)]);
  await expect(stored({ ...KEYS, AWS_SECRET_ACCESS_KEY: 'wrong' })).rejects.toThrow('403 SignatureDoesNotMatch');
  await here.berth('app', 'delete', 'shop');
  await expect.poll(stored).toEqual([]);
});
