import { chmod, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { sleep } from '../../libs/basics/async/wait.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { type Figure, repeat } from '../figures.ts';
import type { Rig } from '../rig.ts';
import { type MoveCluster, startCluster } from './cluster.ts';
import { runLoad, startServer } from './postgres.ts';

export const DATABASE_CLAIM_BYTES = 2 * 2 ** 30;
const RUN_SECONDS = 20;
const POLL_MS = 100;

async function takeSnapshot({ client }: MoveCluster): Promise<void> {
  const spec = { source: { persistentVolumeClaimName: 'data-volume-0' } };
  await client.apply([create(kinds.VolumeSnapshot.schema, { metadata: { name: 'then' }, spec })]);
  while (true) {
    const status = (await client.get(kinds.VolumeSnapshot, 'then'))?.status;
    if (status?.error?.message) throw new Error(status.error.message);
    if (status?.readyToUse) return;
    await sleep(POLL_MS);
  }
}

async function deleteSnapshot({ client }: MoveCluster): Promise<void> {
  await client.delete(kinds.VolumeSnapshot, 'then');
  while (await client.get(kinds.VolumeSnapshot, 'then')) await sleep(POLL_MS);
}

/** Loads two PostgreSQL servers alternately: one on the disk that holds the volumes, and one on a volume. */
export async function measureDatabase(rig: Rig, scale: number, runs: number): Promise<Figure[]> {
  // The servers' user cannot enter the home folder.
  const bare = await mkdtemp(join(tmpdir(), 'berth-bench-'));
  rig.teardown.add({ close: () => rm(bare, { recursive: true, force: true, maxRetries: 5 }) });
  await chmod(bare, 0o777);
  const cluster = await startCluster(rig);
  const onDisk = await startServer(cluster, 'disk', { folder: bare, scale, claimBytes: DATABASE_CLAIM_BYTES });
  const onVolume = await startServer(cluster, 'volume', { folder: '/data', scale, claimBytes: DATABASE_CLAIM_BYTES });
  const seconds = Math.max(4, Math.ceil(scale * RUN_SECONDS));
  const samples = await repeat(runs, async () => {
    const disk = await runLoad(rig, onDisk, seconds);
    const volume = await runLoad(rig, onVolume, seconds);
    const snapshot = await runLoad(rig, onVolume, seconds, () => takeSnapshot(cluster));
    await deleteSnapshot(cluster);
    return { disk, volume, snapshot };
  });

  const places = { disk: 'the bare disk', volume: 'a volume', snapshot: 'with a snapshot taken' } as const;
  const shares = samples.map(({ disk, volume }) => (100 * volume.rate) / disk.rate);
  return [
    ...(['disk', 'volume', 'snapshot'] as const).flatMap((place) => [
      { name: `pgbench, ${places[place]}`, unit: 'a second', samples: samples.map((each) => each[place].rate) },
      { name: `pgbench, ${places[place]}: slowest`, unit: 'ms', samples: samples.map((each) => each[place].slowestMs) },
    ]),
    { name: 'pgbench, a volume to the bare disk', unit: '%', samples: shares },
  ];
}
