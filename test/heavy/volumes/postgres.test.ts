import { realpathSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { claimManifest, PATIENTLY, userManifest, userOf } from '../../support/claims.ts';
import { applyAll } from '../../support/pods.ts';
import { freePort } from '../../support/ports.ts';
import { startProcess } from '../../support/processes.ts';
import { findOnPath } from '../../support/programs.ts';
import { closing, temporaryFolder } from '../../support/services.ts';
import { succeed } from '../../support/volumes.ts';
import { notIsolated, run } from '../containers/isolation.ts';
import { type Podman, startPodman } from '../containers/podman.ts';
import { startMachine } from './machine.ts';

const IMAGE = 'localhost/postgres:1';
const CLIENTS = 2;
const programs = () => dirname(realpathSync(findOnPath('initdb') ?? 'initdb'));

/** This machine's PostgreSQL, at its own paths, with the libraries that it loads. */
const ASSEMBLE = `
root=$1 bin=$2
mkdir -p "$root/bin" "$root/etc"; mkdir -m 1777 "$root/tmp"; chmod 755 "$root"
cp /bin/busybox "$root/bin/sh"
echo 'postgres:x:999:999::/tmp:/bin/sh' > "$root/etc/passwd"
modules=$("$bin/pg_config" --pkglibdir)
set -- "$bin/initdb" "$bin/postgres" "$modules/plpgsql.so" "$modules/dict_snowball.so"
cp -RL --parents -t "$root" "$@" "$("$bin/pg_config" --sharedir)" $(ldd "$@" | grep -o '\\s/[^ ]*' | sort -u)
tar -C "$root" -cf "$root/../image.tar" .`;

const SERVE = `[ -e $PGDATA ] || { initdb --no-locale --auth trust && echo host all all all trust >> $PGDATA/pg_hba.conf; }
  exec postgres -h '*' -k /tmp -c dynamic_shared_memory_type=mmap`;

async function makeImage(podman: Podman): Promise<void> {
  const folder = await temporaryFolder();
  await run(['sh', '-euc', ASSEMBLE, 'sh', join(folder, 'root'), programs()]);
  // As in the official image, SIGINT asks for a fast shutdown.
  const changes = [`ENV PATH=${programs()}:/bin`, 'ENV PGDATA=/data/pg', 'USER 999', 'STOPSIGNAL SIGINT'];
  await podman.cli('import', ...changes.flatMap((change) => ['-c', change]), join(folder, 'image.tar'), IMAGE);
}

test.skipIf(notIsolated)('PostgreSQL in a container, drained under pgbench, loses no acknowledged row', async () => {
  const podman = closing(await startPodman());
  await makeImage(podman);
  const { cluster, powerCycle } = await startMachine('an image on ext4', { BERTH_CONTAINER_ENGINE: podman.socket });
  const hostPort = await freePort();
  const server = {
    name: 'main',
    image: IMAGE,
    command: ['sh', '-ec', SERVE],
    ports: [{ containerPort: 5432, hostPort }],
  };
  await applyAll(cluster, claimManifest('db', 'node-1', '256Mi'), userManifest('db', server));

  const env = {
    ...process.env,
    PGHOST: '127.0.0.1',
    PGPORT: `${hostPort}`,
    PGUSER: 'postgres',
    PGCONNECT_TIMEOUT: '2',
  };
  const ask = (query: string) => vi.waitFor(() => run([join(programs(), 'psql'), '-Atc', query], env), PATIENTLY);
  const rows = async () => Number(await ask('SELECT count(*) FROM pgbench_history'));
  const pgbench = join(programs(), 'pgbench');
  await ask('SELECT 1');
  await run([pgbench, '--initialize'], env);

  for (const [from, to] of [
    ['node-1', 'node-2'],
    ['node-2', 'node-1'],
  ]) {
    const before = await rows();
    const load = startProcess(pgbench, ['--no-vacuum', `--client=${CLIENTS}`, '--rate=300', '--time=170'], env);
    closing({ close: load.stop });
    await expect.poll(rows, { interval: 200 }).toBeGreaterThan(before + 100);
    await succeed(cluster, 'node', 'drain', from, '--timeout', '120s');
    await succeed(cluster, 'node', 'uncordon', from);
    // It ends when its server stops, and counts the commits that were acknowledged. Each added a row.
    const acknowledged = Number((await load.waitFor(/actually processed: (\d+)/))[1]);
    expect(load.output()).toContain('aborted');

    if (to === 'node-1') await powerCycle();
    expect((await userOf(cluster, 'db')).node).toBe(to);
    const added = (await rows()) - before;
    expect(added).toBeGreaterThanOrEqual(acknowledged);
    expect(added).toBeLessThanOrEqual(acknowledged + CLIENTS);
    const balanced = 'SELECT (SELECT sum(abalance) FROM pgbench_accounts) = (SELECT sum(delta) FROM pgbench_history)';
    expect(await ask(balanced)).toBe('t');
  }
});
