import { execFile, execFileSync } from 'node:child_process';
import { mkdtempSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { sleep } from '../../libs/basics/async/wait.ts';
import { freePort } from '../../test/support/ports.ts';
import type { Rig } from '../rig.ts';
import type { MoveCluster } from './cluster.ts';

const NOBODY = 65_534;
const SCALE_FACTOR = 10;
const CLIENTS = 4;

export type Pgbench = (...args: string[]) => Promise<unknown>;

/** PostgreSQL as a pod, with its files under `folder`, and pgbench's tables in it. */
export async function startServer(
  cluster: MoveCluster,
  name: string,
  { folder, scale, claimBytes }: { folder: string; scale: number; claimBytes: number },
): Promise<Pgbench> {
  const programs = execFileSync('pg_config', ['--bindir'], { encoding: 'utf8' }).trim();
  const address = ['-h', '127.0.0.1', '-p', `${await freePort()}`];
  const script = `${programs}/initdb -U postgres --auth trust --no-locale ${folder}/pg
    exec ${programs}/postgres -D ${folder}/pg -k '' ${address.join(' ')}`;
  cluster.startSet(name, claimBytes, {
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
export async function runLoad(
  { home }: Rig,
  pgbench: Pgbench,
  seconds: number,
  meanwhile = async (): Promise<void> => {},
) {
  const logs = mkdtempSync(join(home, 'pgbench-'));
  await Promise.all([
    pgbench(`--client=${CLIENTS}`, `--time=${seconds}`, '--log', `--log-prefix=${logs}/log`),
    sleep(250 * seconds).then(meanwhile),
  ]);
  // The third field of each line is that transaction's latency in microseconds, and the fifth the second that it ended.
  const transactions = readdirSync(logs)
    .flatMap((name) => readFileSync(join(logs, name), 'utf8').trim().split('\n'))
    .map((line) => line.split(' '))
    .map((fields) => ({ latencyMs: Number(fields[2]) / 1000, second: Number(fields[4]) }));
  const slowestMs = transactions.reduce((most, { latencyMs }) => Math.max(most, latencyMs), 0);
  return { rate: transactions.length / seconds, slowestMs, transactions };
}
