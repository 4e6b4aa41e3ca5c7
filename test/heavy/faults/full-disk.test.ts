import { execFileSync } from 'node:child_process';
import { rm, stat, truncate, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { expect, onTestFinished, test, vi } from 'vitest';
import { birthOf } from '../../../libs/basics/process/process-lock.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { startCluster } from '../../support/cluster.ts';
import { applyAll, deploymentManifest, readyPods, shell } from '../../support/pods.ts';
import { closing, temporaryFolder } from '../../support/services.ts';
import { readyPids } from '../../support/shop.ts';

const DISK_BYTES = 16 * 2 ** 20;

test('on a full disk writes fail by name while reads and pods go on, and freeing space mends it', async () => {
  const disk = await temporaryFolder();
  execFileSync('mount', ['-t', 'tmpfs', '-o', `size=${DISK_BYTES}`, 'none', disk]);
  onTestFinished(() => void execFileSync('umount', ['--lazy', disk]));
  vi.stubEnv('TMPDIR', disk);
  const cluster = closing(await startCluster({ env: { BERTH_HEARTBEAT: '300ms' } }).finally(() => vi.unstubAllEnvs()));
  await applyAll(cluster, deploymentManifest('web', 1, [shell('while echo busy; do sleep 0.2; done')]));
  await readyPods(cluster, 'web', 1);
  const pids = await readyPids(cluster);
  const { spec } = await cluster.client.get(kinds.Deployment, 'web');
  const scaled = create(kinds.Deployment.schema, { metadata: { name: 'web' }, spec: { ...spec, replicas: 3 } });
  const large = create(kinds.ConfigMap.schema, { metadata: { name: 'large' }, data: { a: 'x'.repeat(500_000) } });

  const filler = join(disk, 'filler');
  await expect(writeFile(filler, Buffer.alloc(DISK_BYTES))).rejects.toMatchObject({ code: 'ENOSPC' });
  // The first write finds a little room and is cut short. The later ones find none.
  await truncate(filler, (await stat(filler)).size - 100_000);
  for (let round = 0; round < 3; round++) {
    await expect(cluster.client.apply([large])).rejects.toThrow(/the disk that holds .* is full/);
    expect(await cluster.client.list(kinds.ConfigMap)).toEqual([]);
  }
  // Whether or not there is room to store this, the agent and the controllers must come through it.
  await cluster.client.apply([scaled]).catch((error) => expect(error.message).toContain('is full'));

  expect((await cluster.berth('get', 'deploy', '-o', 'name')).stdout).toBe('deployment/web\n');
  await rm(filler);
  await cluster.client.apply([large, scaled]);
  await readyPods(cluster, 'web', 3);
  expect(await readyPids(cluster)).toMatchObject(pids);
  expect(Object.values(pids).filter((pid) => birthOf(pid))).toHaveLength(1);
});
