import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { openS3Store } from '../../../services/api/platform/blobs/s3.ts';
import { serverSaying, startCheckout } from '../../support/apps.ts';
import { startCluster } from '../../support/cluster.ts';
import { expectRun } from '../../support/outcomes.ts';
import { S3_KEYS, startS3 } from '../../support/s3.ts';
import { notIsolated } from '../containers/isolation.ts';

test.skipIf(notIsolated)('slugs on S3 outlive the API that took them, and go with their app', async () => {
  const s3 = await startS3('slugs');
  onTestFinished(s3.close);
  const cluster = await startCluster({
    env: { ...S3_KEYS, BERTH_SLUG_STORE: `s3+${s3.url}/berth`, BERTH_SLUG_SWEEP_PERIOD: '3s' },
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

  const stored = async (keys = S3_KEYS) => {
    const found = [];
    for await (const { key } of openS3Store(s3.url, keys).list()) found.push(key);
    return found;
  };
  await expect.poll(stored).toEqual([expect.stringMatching(/^berth\/.*\/sha256-/)]);
  await expect(stored({ ...S3_KEYS, AWS_SECRET_ACCESS_KEY: 'wrong' })).rejects.toThrow('403 SignatureDoesNotMatch');
  await here.berth('app', 'delete', 'shop');
  await expect.poll(stored).toEqual([]);
});
