import { execFile, execFileSync } from 'node:child_process';
import { mkdtempSync, readdirSync, readFileSync } from 'node:fs';
import { chmod, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { create } from '@bufbuild/protobuf';
import { sleep } from '../../libs/basics/async/wait.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { freePort } from '../../test/support/ports.ts';
import { type Figure, repeat } from '../figures.ts';
import type { Rig } from '../rig.ts';
import { type MoveCluster, startCluster } from './cluster.ts';

export const DATABASE_CLAIM_BYTES = 2 * 2 ** 30;
const NOBODY = 65_534;
const RUN_SECONDS = 20;
const SCALE_FACTOR = 10;
const CLIENTS = 4;
const POLL_MS = 100;

type Pgbench = (...args: string[]) => Promise<unknown>;

/** PostgreSQL as a pod, with its files under `folder`, and pgbench's tables in it. */
async function startServer(cluster: MoveCluster, name: string, folder: string, scale: number): Promise<Pgbench> {
  const programs = execFileSync('pg_config', ['--bindir'], { encoding: 'utf8' }).trim();
  const address = ['-h', '127.0.0.1', '-p', `${await freePort()}`];
  const script = `${programs}/initdb -U postgres --auth trust --no-locale ${folder}/pg
    exec ${programs}/postgres -D ${folder}/pg -k '' ${address.join(' ')}`;
  cluster.startSet(name, DATABASE_CLAIM_BYTES, {
    command: ['sh', '-ec', script],
    securityContext: { runAsUser: NOBODY },
    readinessProbe: { exec: { command: [`${programs}/pg_isready`, ...address, '-U', 'postgres'] }, periodSeconds: 2 },
  });
  const pgbench: Pgbench = (...args) =>
    promisify(execFile)(`${programs}/pgbench`, [...address, '-U', 'postgres', ...args, 'postgres']);
  await pgbench('--initialize', `--scale=${Math.ceil(scale * SCALE_FACTOR)}`);
  return pgbench;
}

/** Runs pgbench's own transaction, and `meanwhile` a quarter of the way in. */
async function runLoad({ home }: Rig, pgbench: Pgbench, seconds: number, meanwhile = async (): Promise<void> => {}) {
  const logs = mkdtempSync(join(home, 'pgbench-'));
  await Promise.all([
    pgbench(`--client=${CLIENTS}`, `--time=${seconds}`, '--log', `--log-prefix=${logs}/log`),
    sleep(250 * seconds).then(meanwhile),
  ]);
  // The third field of each line is that transaction's latency, in microseconds.
  const latenciesMs = readdirSync(logs)
    .flatMap((name) => readFileSync(join(logs, name), 'utf8').trim().split('\n'))
    .map((line) => Number(line.split(' ')[2]) / 1000);
  return { rate: latenciesMs.length / seconds, slowestMs: latenciesMs.reduce((most, each) => Math.max(most, each)) };
}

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
  const onDisk = await startServer(cluster, 'disk', bare, scale);
  const onVolume = await startServer(cluster, 'volume', '/data', scale);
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
