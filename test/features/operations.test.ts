import { execFileSync } from 'node:child_process';
import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { createPipe } from '../../libs/basics/async/pipe.ts';
import { createDeferred } from '../../libs/basics/async/wait.ts';
import { metrics } from '../../libs/basics/metrics/metrics.ts';
import { type BerthClient, connect } from '../../libs/client/berth/client.ts';
import { follow } from '../../libs/client/berth/follow.ts';
import { parseObjects } from '../../libs/decisions/manifest/read.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { startCheckout } from '../support/apps.ts';
import { runBerth } from '../support/cluster.ts';
import { BERTH, environmentFor } from '../support/deployments.ts';
import { expectRun } from '../support/outcomes.ts';
import { freePort } from '../support/ports.ts';
import { type Started, startProcess } from '../support/processes.ts';
import { findOnPath, projectRoot, unpackProgram } from '../support/programs.ts';
import { lacks, type Server, startServer } from '../support/servers.ts';
import { type Relay, startRelay } from '../support/tls.ts';

const RULES = join(projectRoot, 'deploy', 'prometheus');
const POD = `
apiVersion: v1
kind: Pod
metadata: { name: greeter, namespace: default }
spec: { terminationGracePeriodSeconds: 0, containers: [{ name: main, command: [sh, -c, "echo hello; exec sleep 600"] }] }`;

function findPromtool(): string | undefined {
  try {
    return findOnPath('promtool') ?? unpackProgram('prometheus', 'usr/bin/promtool');
  } catch (error) {
    if (process.env.CI === 'true') throw error;
    process.stderr.write(`\nSKIPPING the tests that need promtool, which apt could not supply: ${error}\n`);
    return undefined;
  }
}

const promtoolPath = findPromtool();
const promtool = (args: string, input = '') =>
  String(execFileSync(promtoolPath, args.split(' '), { cwd: RULES, input }));
const readRules = async () => parse(await readFile(join(RULES, 'alerts.yml'), 'utf8')).groups[0].rules;

test.skipIf(!promtoolPath)('every alert is valid, and fires when it should and not before', async () => {
  const rules = await readRules();
  expect(promtool('check config prometheus.yml')).toContain(`SUCCESS: ${rules.length} rules found`);
  expect(promtool('test rules alerts.test.yml')).toContain('SUCCESS');
  const { tests } = parse(await readFile(join(RULES, 'alerts.test.yml'), 'utf8'));
  expect(tests.map(({ name }) => name)).toEqual(rules.map(({ alert }) => alert));
});

test('the manual lists every metric', async () => {
  const manual = await readFile(join(projectRoot, 'docs', 'operations.md'), 'utf8');
  const names = Object.values(metrics).map(({ name }) => name);
  expect(names.filter((name) => !manual.includes(`\`${name}\``))).toEqual([]);
});

describe.skipIf(await lacks('nats'))('a cluster with a second api and a standby controller', () => {
  interface Replica extends Started {
    readonly address: string;
    get(path: string): Promise<string>;
  }
  const processes: Started[] = [];
  let home: string;
  let env: NodeJS.ProcessEnv;
  let nats: Server;
  let up: Replica;
  let second: Replica;
  let standby: Replica;
  let toFirst: Relay;
  let client: BerthClient;

  async function launch(ready: RegExp, ...args: string[]): Promise<Replica> {
    const port = await freePort();
    const started = startProcess(
      process.execPath,
      [BERTH, ...args, '--nats', nats.url, '--monitor-port', `${port}`],
      env,
    );
    processes.push(started);
    const [, address = ''] = await started.waitFor(ready);
    const get = (path: string) =>
      fetch(`http://127.0.0.1:${port}${path}`).then(async (answer) => `${answer.status} ${await answer.text()}`);
    return { ...started, address, get };
  }

  const berth = (...args: string[]) => runBerth({ ...env, BERTH_ADDRESS: up.address }, args);

  beforeAll(async () => {
    home = await mkdtemp(join(tmpdir(), 'berth-'));
    env = environmentFor(home, { BERTH_PORT: '0', BERTH_DRAIN_TIMEOUT: '60s' });
    nats = await startServer('nats');
    up = await launch(/API on (\S+),/, 'up');
    [second, standby] = await Promise.all([
      launch(/ready on (\S+)/, 'serve', 'api'),
      launch(/has started/, 'serve', 'controller'),
    ]);
    // A client takes a later address if the first is slow to answer, so the later one stays silent until it has chosen.
    const chosen = createDeferred<void>();
    toFirst = await startRelay(up.address, chosen.promise);
    client = await connect({ home, address: `${second.address},${toFirst.address}` });
    await client.apply(parseObjects(POD));
    chosen.resolve();
    for await (const changes of follow(client, kinds.Pod)) {
      if (changes.some(({ object }) => object.status?.phase === 'Running')) break;
    }
  });

  afterAll(async () => {
    client?.close();
    toFirst?.close();
    await Promise.all([...processes.map((each) => each.stop('SIGKILL')), nats?.close()]);
    await runBerth(env, ['down']);
    await rm(home, { recursive: true, force: true });
  });

  test('every process is ready, the standby too, and doctor finds nothing wrong', async () => {
    await expect.poll(() => standby.get('/readyz')).toBe('200 ready\ncontroller: on standby\n');
    expect(await second.get('/readyz')).toBe('200 ready\napi: at work\n');
    const { code, stdout } = await berth('doctor', '-o', 'json');
    const { healthy, cluster } = JSON.parse(stdout);
    const hostPorts = { check: 'network', status: 'note', message: expect.stringMatching(/^host ports on /), fix: '' };
    expect([code, healthy, cluster.filter(({ status }) => status !== 'ok')]).toEqual([0, true, [hostPorts]]);
    expect(cluster).toContainEqual({ check: 'nodes', status: 'ok', message: '1 of 1 node ready', fix: '' });
  });

  test("every metric that a rule names is exported, and none names a user's object", async () => {
    const text = (await up.get('/metrics')).slice('200 '.length);
    const named = (await readRules()).flatMap(({ expr }) => expr.match(/berth_\w+/g) ?? []);
    expect(named.length).toBeGreaterThan(20);
    expect(named.filter((name) => !new RegExp(`^${name}[{ ]`, 'm').test(text))).toEqual([]);
    expect(text).toContain('berth_binds_total{outcome="accepted"} 1\n');
    expect(text).toContain('berth_nodes{state="ready"} 1\n');
    expect(text).toContain('berth_object_health{kind="Node",state="healthy"} 1\n');
    expect(text).not.toContain('greeter');
    if (promtoolPath) promtool('check metrics', text);
    expect(await standby.get('/metrics')).not.toMatch(/^berth_nodes/m);
  });

  test('a replica that the agent does not use serves logs and exec, and on SIGTERM lets the exec finish', async () => {
    const open = new AbortController();
    const logs = client.logs('greeter', { follow: true })[Symbol.asyncIterator]();
    expect(Buffer.from((await logs.next()).value).toString()).toBe('hello\n');
    const logsEnded = expect(logs.next()).rejects.toMatchObject({ code: 'Unavailable' });
    const watch = follow(client, kinds.ConfigMap, { signal: open.signal });
    expect((await watch.next()).value).toEqual([]);
    const input = createPipe(open.signal);
    const command = ['sh', '-c', 'read word; echo "got $word"', 'hunter2'];
    void input.send({ event: { case: 'start', value: { name: 'greeter', command, stdin: true } } });
    const exec = client.pods.exec(input)[Symbol.asyncIterator]();
    await exec.next();
    expect(await second.get('/metrics')).toContain('berth_grpc_open_streams{method="berth.v1.PodService/Exec"} 1');

    const exited = second.stop('SIGTERM');
    await logsEnded;
    expect(await second.get('/readyz')).toBe('503 draining\n');
    await client.apply(parseObjects('{ apiVersion: v1, kind: ConfigMap, metadata: { name: meanwhile } }'));
    expect((await watch.next()).value).toMatchObject([{ object: { metadata: { name: 'meanwhile' } } }]);
    await input.send({ event: { case: 'stdin', value: Buffer.from('through\n') } });
    const rest = [];
    for await (const { event } of { [Symbol.asyncIterator]: () => exec }) rest.push(event.value);
    expect([Buffer.from(rest[0]).toString(), rest.at(-1)]).toEqual(['got through\n', 0]);
    expect(await exited).toBe(0);
    open.abort();
  });

  test("the audit log has the stopped replica's entries, a push, and a fleet command's sender", async () => {
    const token = (await berth('token', 'create', 'ann', '--admin')).stdout.trim();
    const checkout = await startCheckout({ home, env: { ...env, BERTH_ADDRESS: up.address, BERTH_TOKEN: token } });
    await expectRun(checkout.berth('app', 'create', 'hello'), 0);
    const commit = await checkout.commit({ README: '' });
    await expectRun(checkout.git('push', 'berth', 'main:draft'), 0);
    await expectRun(checkout.berth('run', '--', 'true', 'hunter2'), 0);
    await client.get(kinds.Secret, '\u001b[2J\nforged');

    const { stdout } = await berth('audit');
    expect(stdout).toMatch(/admin +admin +127.0.0.1 +PodService.Exec +Ok +Pod\/default\/greeter +sh \(3 arguments\)/);
    expect(stdout).toMatch(new RegExp(`ann .* git.Push +Ok +App/default/hello +refs/heads/draft ${commit}`));
    expect(stdout).toMatch(/ann .* OperationService.SubmitOperation +Ok +Operation\/run-\w+ +true \(1 argument\)/);
    expect(stdout).toContain('Secret/default/\\u001b[2J\\nforged');
    expect(stdout).not.toMatch(/hunter2|Unauthenticated/);
  });

  test('without NATS every process lives, api serves on, and doctor says what is wrong', async () => {
    await nats.close();
    await expect.poll(() => standby.get('/readyz')).toMatch(/^503 .*NATS is unreachable/s);
    expect(await standby.get('/healthz')).toMatch(/^200 /);
    await expect.poll(() => up.get('/readyz')).toMatch(/^200 .*NATS is unreachable/s);
    const { code, stdout } = await berth('doctor');
    expect([code, stdout]).toEqual([
      1,
      expect.stringMatching(/FAILURE +bus +api cannot reach NATS\n +fix: start nats-server/),
    ]);
  });
});
