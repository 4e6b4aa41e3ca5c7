import { readdirSync, readFileSync, realpathSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test, vi } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { shell } from '../../support/pods.ts';
import { startProcess } from '../../support/processes.ts';
import { findOnPath } from '../../support/programs.ts';
import { closing, temporaryFolder } from '../../support/services.ts';
import { setManifest } from '../../support/volumes.ts';
import { run } from '../containers/isolation.ts';
import { notIsolated } from '../fleet/machines.ts';
import { useFleet } from './fleet.ts';

const CLAIM = 'data-db-0';
const PATIENTLY = { timeout: 180_000, interval: 250 };
const program = (name: string) => join(dirname(realpathSync(findOnPath('initdb') ?? 'initdb')), name);

const STORAGE_CLASS = {
  apiVersion: 'storage.k8s.io/v1',
  kind: 'StorageClass',
  metadata: { name: 'replicated' },
  provisioner: 'berth/local',
  parameters: { copies: '2', failover: 'Automatic' },
};

function database() {
  const script = `cd /data; [ -e pg ] || { ${program('initdb')} -U postgres -A trust --no-locale --data-checksums pg &&
      echo host all all all trust >> pg/pg_hba.conf; }
    exec ${program('postgres')} -D pg -h '*' -k '' -c dynamic_shared_memory_type=mmap`;
  const claim = { storageClassName: 'replicated', resources: { requests: { storage: '256Mi' } } };
  return setManifest('db', shell(script, { securityContext: { runAsUser: 65_534 } }), { claim });
}

/** When each transaction in pgbench's logs was acknowledged, in ms. */
function commitTimesIn(folder: string): number[] {
  const lines = readdirSync(folder).flatMap((name) => readFileSync(join(folder, name), 'utf8').trim().split('\n'));
  return lines.map((line) => line.split(' ')).map((fields) => 1000 * Number(fields[4]) + Number(fields[5]) / 1000);
}

// The heartbeat, the interval and the lease are the defaults, so the times that this prints are what a user would see.
describe.skipIf(notIsolated)('PostgreSQL under pgbench', () => {
  const env = { BERTH_HEARTBEAT: '5s', BERTH_NODE_UNKNOWN_AFTER: '20s' };
  const fleet = useFleet({ subnet: 24, nodes: ['a', 'b', 'c'], env });
  const on = (node: string) =>
    `postgres://postgres@${fleet().machine(node).address}/postgres?keepalives_idle=1&tcp_user_timeout=5000`;
  const ask = (node: string, query: string) =>
    vi.waitFor(() => run([program('psql'), '-Atc', query, on(node)]), PATIENTLY);
  const rowsOn = async (node: string) => Number(await ask(node, 'SELECT count(*) FROM pgbench_history'));

  test('serves again from the replica when its node dies, with all that it had committed by the last capture', async () => {
    await fleet().apply(STORAGE_CLASS, database());
    const { spec, status } = await fleet().replicated(CLAIM);
    const [primary = '', replica = ''] = [spec?.allocation?.node, status?.replicas[0]?.node];
    await ask(primary, 'SELECT 1');
    await run([program('pgbench'), '--initialize', on(primary)]);
    const logs = await temporaryFolder();
    const flags = ['--no-vacuum', '--client=2', '--rate=100', '--time=300', '--log', `--log-prefix=${logs}/log`];
    const load = startProcess(program('pgbench'), [...flags, on(primary)], process.env);
    closing({ close: load.stop });
    await expect.poll(() => rowsOn(primary), { ...PATIENTLY, interval: 1_000 }).toBeGreaterThan(1_200);

    const killedAtMs = Date.now();
    await fleet().powerOff(primary);
    const rows = await rowsOn(replica);
    const outageMs = Date.now() - killedAtMs;
    const balanced = 'SELECT (SELECT sum(abalance) FROM pgbench_accounts) = (SELECT sum(delta) FROM pgbench_history)';
    expect(await ask(replica, balanced)).toBe('t');

    // pgbench writes out its logs once its connections have timed out.
    await load.waitFor(/actually processed/);
    await fleet().start(primary);
    const commitTimes = commitTimesIn(logs).sort((a, b) => a - b);
    const volume = await fleet().replicated(CLAIM);
    const { dataTime = '', divergedVolume = '' } = volume.status?.lastFailover ?? {};
    const promised = commitTimes.filter((time) => time < Date.parse(dataTime)).length;
    expect(promised).toBeGreaterThan(0);
    expect(rows).toBeGreaterThanOrEqual(promised);
    const diverged = async () => (await fleet().client.get(kinds.PersistentVolume, divergedVolume))?.status;
    await expect.poll(diverged).toMatchObject({ phase: 'Released', data: { state: 'Ready' } });

    const lostMs = killedAtMs - (commitTimes[rows] ?? killedAtMs);
    process.stderr.write(
      `It served again after ${outageMs} ms, and lost the last ${Math.round(lostMs)} ms of writes.\n`,
    );
  });
});
