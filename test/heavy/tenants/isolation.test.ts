import { existsSync } from 'node:fs';
import { chmod, cp, mkdtemp, readdir, readFile, readlink, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { runBerth, useCluster } from '../../support/cluster.ts';
import { BERTH } from '../../support/deployments.ts';
import { outputIn } from '../containers/cluster.fixture.ts';
import { ON_POD_NETWORK } from '../containers/isolation.ts';

/** Berth's home is in the temporary folder, and here so is its Node. */
const unpacked = await mkdtemp(join(tmpdir(), 'berth-node-'));
const NODE = join(unpacked, 'bin', 'node');
beforeAll(() => cp(process.execPath, NODE));
afterAll(() => rm(unpacked, { recursive: true }));

const SERVER = `require('http').createServer((_, out) => out.end('hello')).listen(process.env.PORT)`;

const site = (namespace: string, owner: string) => `
---
{ apiVersion: v1, kind: Namespace, metadata: { name: ${namespace} }, spec: { owner: "${owner}" } }
---
apiVersion: v1
kind: Pod
metadata: { name: web, namespace: ${namespace}, labels: { app: web } }
spec:
  volumes: [{ name: files, emptyDir: {} }]
  containers:
    - name: main
      command: [${NODE}, -e, "${SERVER}"]
      env: [{ name: PASSWORD, value: of-${namespace} }]
      ports: [{ containerPort: 80 }]
      readinessProbe: { tcpSocket: { port: 80 }, periodSeconds: 1 }
      volumeMounts: [{ name: files, mountPath: /data }]
---
{ apiVersion: v1, kind: Service, metadata: { name: web, namespace: ${namespace} }, spec: { selector: { app: web }, ports: [{ port: 80 }] } }`;

describe.each(['the pod network', 'host ports'])('on %s', (mode) => {
  const joins = mode === 'the pod network';
  const cluster = useCluster({ command: [NODE, BERTH], env: joins ? ON_POD_NETWORK : {} });
  const tokens = new Map<string, string>();
  let scratch: string;

  const inside = (namespace: string, ...command: string[]) =>
    runBerth({ ...cluster().env, BERTH_TOKEN: tokens.get(namespace) }, [
      'exec',
      '-n',
      namespace,
      'web',
      '--',
      ...command,
    ]);

  const run = (namespace: string, script: string) => outputIn(cluster(), 'web', script, { namespace });
  const statusIn = async (namespace: string) => (await cluster().client.get(kinds.Pod, 'web', namespace))?.status;

  beforeAll(async () => {
    const { berth, apply, client, home } = cluster();
    await berth('apply', '-f', 'examples/plans.yaml');
    await apply(site('a', 'acme') + site('b', 'bolt') + site('ops', ''), '--wait');
    for (const [namespace, tenant] of Object.entries({ a: 'acme', b: 'bolt' })) {
      tokens.set(namespace, (await berth('token', 'create', 'dev', '--tenant', tenant)).stdout.trim());
    }
    const ready = async () => (await client.list(kinds.Service)).filter(({ status }) => status?.readyEndpoints);
    await vi.waitUntil(async () => (await ready()).length === 3, 60_000);
    // As an operator might have made it. Its files must stay out of reach all the same.
    await chmod(home, 0o755);
    scratch = await mkdtemp('/run/berth-shared-');
    await chmod(scratch, 0o1777);
  });
  afterAll(() => scratch && rm(scratch, { recursive: true, force: true }));

  test("each tenant's processes run as its own user, without privileges, and can use their volume", async () => {
    for (const namespace of ['a', 'b']) {
      const { user } = (await cluster().client.get(kinds.Namespace, namespace)).spec;
      const script = 'id; grep -E "^(CapBnd|NoNewPrivs)" /proc/self/status; echo kept >/data/f; cat data/f';
      expect((await inside(namespace, 'sh', '-c', script)).stdout.split('\n')).toEqual([
        `uid=${user}(tenant) gid=${user}(tenant) groups=${user}(tenant)`,
        'CapBnd:\t0000000000000000',
        'NoNewPrivs:\t1',
        'kept',
        '',
      ]);
    }
  });

  test("a tenant's process can read neither Berth's home nor another tenant's files and variables", async () => {
    const { client, home } = cluster();
    const pidIn = async (namespace) => (await client.get(kinds.Pod, 'web', namespace)).status.containerStatuses[0].pid;
    const [own, other] = [await pidIn('a'), await pidIn('b')];
    expect(await inside('b', 'sh', '-c', `echo private | tee /data/mine ${scratch}/left`)).toMatchObject({ code: 0 });
    const paths = [
      `/proc/${own}/environ`,
      home,
      `/proc/${other}/environ`,
      `/proc/${other}/root/data/mine`,
      `${scratch}/left`,
    ];
    const { stdout } = await inside(
      'a',
      'sh',
      '-c',
      'for path; do test -r "$path" && echo yes || echo no; done',
      'sh',
      ...paths,
    );
    expect(stdout.trim().split('\n')).toEqual(['yes', 'no', 'no', 'no', 'no']);
  });

  test("the router takes a tenant's process only to its own Services, and the administrators' to any", async () => {
    const { client, httpPort } = cluster();
    const ports = (await client.list(kinds.Service)).map(({ spec }) => spec.ports[0].routerPort);
    const targets = ['a', 'b', 'ops'].flatMap((namespace, index) => [
      { port: ports[index] },
      { port: httpPort(), headers: { host: `web.${namespace}.localhost` } },
    ]);
    const script = `Promise.all(${JSON.stringify(targets)}.map((target) => new Promise((done) =>
    require('http').get({ host: '127.0.0.1', agent: false, ...target }, (answer) => done(answer.resume().statusCode))
      .on('error', () => done('reset'))))).then((all) => console.log(all.join(' ')))`;
    const reached = async (namespace) => (await inside(namespace, 'node', '-e', script)).stdout.trim();
    expect(await reached('a')).toBe('200 200 reset 403 reset 403');
    expect(await reached('b')).toBe('reset 403 200 200 reset 403');
    expect(await reached('ops')).toBe('200 200 200 200 200 200');
  });

  test.runIf(joins)(
    "each tenant's pod has a network of its own, with the same port 80 and the cluster's names",
    async () => {
      const statuses = await Promise.all(['a', 'b', 'ops'].map(statusIn));
      expect(statuses.map(({ onPodNetwork }) => onPodNetwork)).toEqual([true, true, false]);
      expect(statuses[0].containerStatuses[0].ports).toMatchObject([{ podPort: 80, hostPort: 0 }]);
      const pids = statuses.map(({ containerStatuses }) => containerStatuses[0].pid);
      const [a, b, ops, ours] = await Promise.all([...pids, 'self'].map((pid) => readlink(`/proc/${pid}/ns/net`)));
      expect([new Set([a, b, ours]).size, ops]).toEqual([3, ours]);

      const { clusterIp } = (await cluster().client.get(kinds.Service, 'web', 'a')).spec;
      const script =
        'readlink /proc/self/ns/net; echo $PORT $WEB_SERVICE_HOST; hostname -i; getent hosts web.a | cut -d" " -f1';
      expect((await run('a', script)).split('\n')).toEqual([a, `80 ${clusterIp}`, statuses[0].podIp, clusterIp]);
      const fetches = statuses
        .slice(0, 2)
        .map(({ podIp }) => `fetch("http://${podIp}").then((it) => it.text(), (it) => it.cause.code)`);
      expect(await run('a', `node -e 'Promise.all([${fetches}]).then((all) => console.log(...all))'`)).toBe(
        'hello ECONNREFUSED',
      );
    },
  );

  test.runIf(joins)(
    "a pod's network outlasts the agent, and is made again with the same address if its sandbox dies",
    async () => {
      const { podIp, containerStatuses } = await statusIn('a');
      const network = await readlink(`/proc/${containerStatuses[0].pid}/ns/net`);
      await cluster().kill('SIGKILL');
      await cluster().restart();
      await expect.poll(() => run('a', 'readlink /proc/self/ns/net').catch(String)).toBe(network);
      expect((await statusIn('a')).containerStatuses[0].pid).toBe(containerStatuses[0].pid);

      const { uid } = (await cluster().client.get(kinds.Pod, 'web', 'a')).metadata;
      process.kill(
        Number(await readFile(`${cluster().home}/agent/node-1/pods/${uid}/process/sandbox/pid`, 'utf8')),
        'SIGKILL',
      );
      await expect
        .poll(() => statusIn('a'))
        .toMatchObject({ podIp, containerStatuses: [{ restartCount: 1, ready: true }] });
      expect(await (await fetch(`http://${podIp}`)).text()).toBe('hello');
    },
  );

  test('each pod has temporary folders of its own, which go with it', async () => {
    const files = ['/tmp', '/var/tmp', '/dev/shm'].map((folder) => `${folder}/left-by-${process.pid}`);
    const present = `for file in ${files.join(' ')}; do test -e $file && echo yes || echo no; done | xargs`;
    expect(await run('a', `touch ${files.join(' ')}`)).toBe('');
    expect([await run('a', present), await run('b', present), files.some(existsSync)]).toEqual([
      'yes yes yes',
      'no no no',
      false,
    ]);
    const inMemory = async () => (await readdir('/dev/shm')).length;
    const before = await inMemory();
    await cluster().client.delete(kinds.Pod, 'web', { namespace: 'a' });
    await expect.poll(inMemory).toBe(before - 1);
  });
});
