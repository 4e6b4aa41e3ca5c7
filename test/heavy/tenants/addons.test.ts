import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { beforeAll, describe, expect, test, vi } from 'vitest';
import { isReady } from '../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { runBerth, startCluster, useCluster } from '../../support/cluster.ts';
import { ON_POD_NETWORK } from '../containers/isolation.ts';

const cluster = useCluster({ env: { ...ON_POD_NETWORK, BERTH_NODE_CPU: '16' } });
const NAMESPACE = 'shop';
const PATIENCE = { timeout: 90_000, interval: 100 };
let token: string;

const MYSQL = `set -- $(echo "$URL" | tr ':/@' '   '); mariadb --no-defaults -N -u "$2" -p"$3" -h "$4" -P "$5" "$6" -e`;
const MEMCACHED = (line: string) =>
  `node -e 'const { hostname, port } = new URL(process.env.URL);
    require("net").connect(port, hostname).on("data", (data) => { console.log(String(data).split("\\r\\n").at(-3) ?? ""); process.exit(); }).write("${line}\\r\\n")'`;

/** How an app uses each server, given only its URL. */
const USES = {
  redis: { write: (value) => `redis-cli -u "$URL" set k ${value}`, read: 'redis-cli -u "$URL" get k' },
  mysql: {
    write: (value) => `${MYSQL} "CREATE OR REPLACE TABLE t AS SELECT '${value}' AS v"`,
    read: `${MYSQL} 'SELECT v FROM t'`,
  },
  postgres: {
    write: (value) => `psql "$URL" -c "DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT '${value}'::text AS v"`,
    read: `psql "$URL" -Atc 'SELECT v FROM t'`,
  },
  memcached: { write: (value) => MEMCACHED(`set k 0 0 ${value.length}\\r\\n${value}`), read: MEMCACHED('get k') },
};

const tenant = (...args: string[]) =>
  runBerth({ ...cluster().env, BERTH_TOKEN: token, BERTH_NAMESPACE: NAMESPACE }, args);

async function succeed(...args: string[]): Promise<string> {
  const outcome = await tenant(...args);
  expect(outcome.code, outcome.stderr).toBe(0);
  return outcome.stdout.trim();
}

async function configOf(): Promise<Record<string, string>> {
  const { data } = await cluster().client.get(kinds.Secret, 'store-config', NAMESPACE);
  return Object.fromEntries(Object.entries(data).map(([name, value]) => [name, Buffer.from(value).toString()]));
}

/** Runs a script in a pod of the tenant's, with the URL that the link gave its app. */
async function asApp(url: string, script: string): Promise<string> {
  async function* requests() {
    const start = { namespace: NAMESPACE, name: 'client', command: ['env', `URL=${url}`, 'sh', '-c', script] };
    yield { event: { case: 'start', value: start } };
  }
  const output = { stdout: '', stderr: '' };
  for await (const { event } of cluster().client.pods.exec(requests())) {
    if (event.case in output) output[event.case] += Buffer.from(event.value);
    if (event.case === 'exitCode') expect(event.value, output.stderr).toBe(0);
  }
  return output.stdout.trim();
}

/** Waits until the add-on has another pod than it had before `act`, and routers know it. */
async function replacing(name: string, act: () => Promise<unknown>): Promise<void> {
  const { client } = cluster();
  const podNow = () => client.get(kinds.Pod, `${name}-0`, NAMESPACE);
  const before = (await podNow()).metadata.uid;
  await act();
  const replaced = async () => {
    const [pod, service] = await Promise.all([podNow(), client.get(kinds.Service, name, NAMESPACE)]);
    return pod?.metadata.uid !== before && isReady(pod?.status) && service?.status?.readyEndpoints === 1;
  };
  await vi.waitUntil(replaced, PATIENCE);
}

beforeAll(async () => {
  const { berth, apply } = cluster();
  await apply(
    `
{ apiVersion: berth/v1, kind: Plan, metadata: { name: usual }, spec: { default: true, resources: { limits: { memory: 512Mi } }, roles: [exec-allow, addon-management] } }
---
{ apiVersion: v1, kind: Namespace, metadata: { name: ${NAMESPACE} }, spec: { owner: acme } }
---
{ apiVersion: berth/v1, kind: App, metadata: { name: store, namespace: ${NAMESPACE} } }
---
{ apiVersion: v1, kind: Pod, metadata: { name: client, namespace: ${NAMESPACE} }, spec: { containers: [{ name: main, command: [sleep, "900"] }] } }`,
    '--wait',
  );
  token = (await berth('token', 'create', 'ann', '--tenant', 'acme')).stdout.trim();
});

describe.concurrent('on the servers that the node has installed', () => {
  test.each(['redis', 'mysql', 'postgres'])(
    '%s keeps its data over a restart, and takes its export back',
    async (type) => {
      const { client, home } = cluster();
      const { write, read } = USES[type];
      const variable = `${type.toUpperCase()}_URL`;
      await succeed('addon', 'create', type, '-a', 'store', '--as', variable);
      const url = (await configOf())[variable];
      await asApp(url, write('first'));
      await replacing(type, () => client.delete(kinds.Pod, `${type}-0`, { namespace: NAMESPACE }));
      expect(await asApp(url, read)).toBe('first');

      const [dump, damaged] = [join(home, `${type}.dump`), join(home, `${type}.damaged`)];
      await succeed('addon', 'export', type, dump);
      await asApp(url, write('second'));
      await writeFile(damaged, 'DROP TABLE t;\nnot a dump;\n');
      expect(await tenant('addon', 'import', type, damaged)).toMatchObject({
        code: 1,
        stderr: expect.stringMatching(/snapshot|syntax/),
      });
      const whole = await readFile(dump);
      await writeFile(damaged, whole.subarray(0, whole.indexOf('first') + 2));
      expect((await tenant('addon', 'import', type, damaged)).stderr).toMatch(/not a snapshot|cut short/);
      expect(await asApp(url, read)).toBe('second');
      await succeed('addon', 'import', type, dump);
      await vi.waitFor(async () => expect(await asApp(url, read)).toBe('first'), PATIENCE);

      await replacing(type, () => client.delete(kinds.Secret, `${type}-addon`, { namespace: NAMESPACE }));
      const renewed = (await configOf())[variable];
      await vi.waitFor(async () => expect(await asApp(renewed, read)).toBe('first'), PATIENCE);
      expect(await asApp(url, read).catch(() => 'refused')).not.toBe('first');

      const told = [
        await succeed('logs', `${type}-0`),
        JSON.stringify(await client.list(kinds.Event)),
        cluster().output(),
        await readFile(dump, 'latin1'),
      ];
      for (const each of [url, renewed]) expect(told.join()).not.toContain(new URL(each).password);

      const volumes = async () =>
        (await client.list(kinds.PersistentVolume)).filter(({ spec }) => spec.claimRef.name === `data-${type}-0`);
      expect(await volumes()).toHaveLength(1);
      expect(await tenant('addon', 'destroy', type, '--force', '--delete-data')).toMatchObject({ code: 0, stderr: '' });
      await vi.waitFor(async () => expect(await volumes()).toEqual([]), PATIENCE);
    },
  );

  test('memcached serves with the size of its plan, and has nothing to export', async () => {
    await succeed('addon', 'create', 'memcached', '-a', 'store');
    const url = (await configOf()).MEMCACHED_URL;
    await asApp(url, USES.memcached.write('warm'));
    expect(await asApp(url, USES.memcached.read)).toBe('warm');
    const { podIp, onPodNetwork, containerStatuses } = (await cluster().client.get(kinds.Pod, 'memcached-0', NAMESPACE))
      .status;
    const options = ['-l', podIp, '-p', '11211', '-U', '0', '-m', '384'];
    expect(await readFile(`/proc/${containerStatuses[0].pid}/cmdline`, 'utf8')).toContain(options.join('\0'));
    expect([onPodNetwork, await asApp('memcached://memcached:11211', USES.memcached.read)]).toEqual([true, 'warm']);
    expect((await tenant('addon', 'export', 'memcached', '-')).stderr).toContain('cannot be exported');
  });

  test("an administrator's add-on does not run as root, and one of the same name finds its data until that is deleted", async () => {
    const { berth, client } = cluster();
    const sql = (text) =>
      berth(
        'exec',
        'db-0',
        '--',
        'sh',
        '-c',
        `PGPASSWORD=$ADDON_PASSWORD psql -h $ADDON_HOST -p $PORT -U berth -Atc '${text}'`,
      );
    expect(await berth('addon', 'create', 'postgres', 'db', '--timeout', '0')).toMatchObject({ code: 0 });
    const { pid } = (await client.get(kinds.Pod, 'db-0')).status.containerStatuses[0];
    expect(await readFile(`/proc/${pid}/status`, 'utf8')).toMatch(/^Uid:\t65534/m);
    await sql('CREATE TABLE t AS SELECT 42');
    expect((await berth('addon', 'destroy', 'db')).stderr).toContain('Its data is kept');
    expect(await berth('addon', 'create', 'postgres', 'db')).toMatchObject({
      code: 0,
      stderr: expect.stringContaining('takes over'),
    });
    expect((await sql('TABLE t')).stdout).toBe('42\n');

    const { volumeName } = (await client.get(kinds.PersistentVolumeClaim, 'data-db-0')).spec;
    await berth('addon', 'destroy', 'db');
    await client.apply([create(kinds.Addon.schema, { metadata: { name: 'db' }, spec: { type: 'memcached' } })]);
    expect((await berth('addon', 'destroy', 'db')).stderr).toContain('data is kept');
    expect(await berth('addon', 'destroy', 'db', '--delete-data')).toMatchObject({ code: 0, stderr: '' });
    await vi.waitFor(
      async () => expect(await client.get(kinds.PersistentVolume, volumeName)).toBeUndefined(),
      PATIENCE,
    );
  });

  test('PostgreSQL also starts under a root agent that has no mount namespaces', async ({ onTestFinished }) => {
    const plain = await startCluster({ env: { BERTH_CONTAINER_ENGINE: 'off', BERTH_WITHOUT_HOST_FEATURE: 'mounts' } });
    onTestFinished(() => plain.close());
    const created = await plain.berth('addon', 'create', 'postgres');
    expect(created.code, created.stderr).toBe(0);
    expect((await plain.berth('addon', 'export', 'postgres', '-')).stdout).toContain('dump complete');
  });
});
