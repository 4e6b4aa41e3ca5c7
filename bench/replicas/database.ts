import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { type Figure, repeat } from '../figures.ts';
import { type MoveCluster, startCluster } from '../moves/cluster.ts';
import { DATABASE_CLAIM_BYTES } from '../moves/database.ts';
import { runLoad, startServer } from '../moves/postgres.ts';
import { cpuMsOf } from '../placement/usage.ts';
import type { Rig } from '../rig.ts';
import { oldestReplica, replicate } from './copies.ts';

const MIB = 2 ** 20;
const SECTOR_BYTES = 512;
const RUN_SECONDS = 60;
/** A class's default. */
const INTERVAL_SECONDS = 5;
const SOAK_PERIODS = 12;
const PERIOD_MIN_SECONDS = 20;

export interface SoakOptions {
  readonly minutes: number;
  /** The most transactions a second. */
  readonly rate?: number;
}

export const claimBytesAt = (scale: number): number =>
  Math.ceil(Math.max(0.25, scale) * 8) * (DATABASE_CLAIM_BYTES / 8);

const read = (path: string): string => readFileSync(path, 'utf8').trim();
const run = (program: string, ...args: string[]): string => execFileSync(program, args, { encoding: 'utf8' }).trim();

/** The slowest transaction of each interval has waited for that interval's capture. */
function stallsMsOf(transactions: readonly { latencyMs: number; second: number }[]): number[] {
  const slowest = new Map<number, number>();
  for (const { latencyMs, second } of transactions) {
    const interval = Math.floor(second / INTERVAL_SECONDS);
    slowest.set(interval, Math.max(slowest.get(interval) ?? 0, latencyMs));
  }
  return [...slowest.values()];
}

/** PostgreSQL on a volume with one replica. */
async function startReplicated(rig: Rig, cluster: MoveCluster, scale: number, flags: string[] = []) {
  const { client, deployment } = cluster;
  const pgbench = await startServer(cluster, 'replicated', { folder: '/data', scale, claimBytes: claimBytesAt(scale) });
  await replicate(cluster, ['data-replicated-0']);
  const claim = await client.get(kinds.PersistentVolumeClaim, 'data-replicated-0');
  const volume = await client.get(kinds.PersistentVolume, claim?.spec?.volumeName ?? '');
  const agent = deployment.pidOf(volume?.spec?.allocation?.node ?? '');
  const top = dirname(volume?.status?.data?.path ?? '');
  const loop = `/sys/block/${basename(run('findmnt', '--noheadings', '--output', 'SOURCE', '--mountpoint', top))}`;
  const counters = () => ({
    writtenBytes: SECTOR_BYTES * Number(read(`${loop}/stat`).split(/\s+/)[6]),
    // All that the agent sends to anyone: its main thread writes to sockets, and other threads to files.
    sentBytes: Number(/wchar: (\d+)/.exec(read(`/proc/${agent}/task/${agent}/io`))?.[1]),
    cpuMs: cpuMsOf(agent).own + cpuMsOf(agent).children,
  });
  return async (seconds: number) => {
    const before = counters();
    const { rate, transactions } = await runLoad(rig, (...args) => pgbench(...flags, ...args), seconds);
    const after = counters();
    const countExtents = 'filefrag -e "$1" | grep -c "^ *[0-9]*:"';
    return {
      rate,
      stallsMs: stallsMsOf(transactions),
      writtenMib: (after.writtenBytes - before.writtenBytes) / MIB / seconds,
      sentMib: (after.sentBytes - before.sentBytes) / MIB / seconds,
      cpuMs: ((after.cpuMs - before.cpuMs) * INTERVAL_SECONDS) / seconds,
      ageSeconds: await oldestReplica(cluster, 1),
      extents: Number(run('sh', '-c', countExtents, 'sh', read(`${loop}/loop/backing_file`))),
    };
  };
}

/** Loads two PostgreSQL servers alternately: one on a volume with no replica, and one on a volume with one. */
export async function* compareDatabases(rig: Rig, scale: number, runs: number): AsyncIterable<Figure> {
  const cluster = await startCluster(rig);
  const pgbench = await startServer(cluster, 'alone', { folder: '/data', scale, claimBytes: claimBytesAt(scale) });
  const loadReplicated = await startReplicated(rig, cluster, scale);
  const seconds = Math.max(2 * INTERVAL_SECONDS, Math.ceil(scale * RUN_SECONDS));
  const samples = await repeat(runs, async () => {
    const { rate, transactions } = await runLoad(rig, pgbench, seconds);
    return { alone: { rate, stallsMs: stallsMsOf(transactions) }, ...(await loadReplicated(seconds)) };
  });
  const figure = (name: string, unit: string, of: (sample: (typeof samples)[number]) => number | number[]): Figure => ({
    name,
    unit,
    samples: samples.flatMap(of),
  });
  yield figure('pgbench, no replica', 'a second', ({ alone }) => alone.rate);
  yield figure('  the slowest of each 5 s', 'ms', ({ alone }) => alone.stallsMs);
  yield figure('pgbench, one replica', 'a second', ({ rate }) => rate);
  yield figure('  the slowest of each 5 s', 'ms', ({ stallsMs }) => stallsMs);
  yield figure('  to the rate with no replica', '%', ({ rate, alone }) => (100 * rate) / alone.rate);
  yield figure('  written to the volume', 'MiB a second', ({ writtenMib }) => writtenMib);
  yield figure('  sent by its node', 'MiB a second', ({ sentMib }) => sentMib);
  yield figure('  sent to written', '%', ({ sentMib, writtenMib }) => (100 * sentMib) / writtenMib);
  yield figure("  the agent's CPU to capture and send", 'ms each 5 s', ({ cpuMs }) => cpuMs);
  yield figure("  the replica's age at the end", 's', ({ ageSeconds }) => ageSeconds);
}

/** Shows whether the cost creeps as the image fragments. */
export async function* soak(rig: Rig, scale: number, { minutes, rate: limit }: SoakOptions): AsyncIterable<Figure> {
  const load = await startReplicated(rig, await startCluster(rig), scale, limit ? [`--rate=${limit}`] : []);
  const seconds = Math.max(PERIOD_MIN_SECONDS, (60 * minutes) / SOAK_PERIODS);
  for (let elapsed = seconds; elapsed <= 60 * minutes; elapsed += seconds) {
    const { rate, extents, cpuMs, stallsMs, ageSeconds } = await load(seconds);
    yield { name: `pgbench with one replica, up to ${elapsed} s`, unit: 'a second', samples: [rate] };
    yield { name: "  the image's extents", unit: '', samples: [extents] };
    yield { name: "  the agent's CPU to capture and send", unit: 'ms each 5 s', samples: [cpuMs] };
    yield { name: '  the slowest of each 5 s', unit: 'ms', samples: stallsMs };
    yield { name: "  the replica's age", unit: 's', samples: [ageSeconds] };
  }
}
