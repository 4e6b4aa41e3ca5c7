import { execFileSync, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { onTerminal } from '../../services/agent/runtimes/process/terminal.ts';
import { cannotRun, runBerth, useCluster } from '../support/cluster.ts';
import { BERTH } from '../support/deployments.ts';
import { applyAll, deploymentManifest, podManifest, readyPods, shell } from '../support/pods.ts';
import { startProcess } from '../support/processes.ts';

/** Answers only once the client has finished sending, which needs each half of the connection to close by itself. */
const ECHO = `require('net').createServer({ allowHalfOpen: true }, async (socket) => {
  const parts = [Buffer.from(process.env.HOSTNAME + ':')];
  socket.on('error', () => {}).on('data', (part) => parts.push(part)).on('end', () => socket.end(Buffer.concat(parts)));
}).listen(process.env.PORT_ECHO)`;

describe.skipIf(cannotRun)('reaching into one pod', () => {
  const cluster = useCluster({ simulatedNodes: 1 });
  const real = { nodeName: 'node-1' };
  const inside = (...command: string[]) => cluster().berth('exec', 'box', '--', ...command);

  beforeAll(async () => {
    const echo = {
      name: 'main',
      command: ['node', '-e', ECHO],
      ports: [
        { name: 'echo', containerPort: 7000 },
        { name: 'deaf', containerPort: 7001 },
      ],
      readinessProbe: { tcpSocket: { port: 'echo' }, periodSeconds: 1 },
    };
    const reader = shell('while read -r line; do echo "got $line"; [ "$line" != quit ] || exit 4; done', {
      stdin: true,
    });
    const app = { app: 'ours' };
    await applyAll(
      cluster(),
      podManifest('box', [shell('exec sleep 600', { env: [{ name: 'COLOUR', value: 'teal' }] })], real, app),
      podManifest('reader', [reader], real, app),
      podManifest('console', [{ ...reader, tty: true }], real, app),
      podManifest('pretend', [shell('true')], { nodeName: 'sim-1' }, app),
      deploymentManifest('echo', 1, [echo], real),
      {
        apiVersion: 'v1',
        kind: 'Service',
        metadata: { name: 'echo' },
        spec: { selector: { app: 'echo' }, ports: [{ port: 80, targetPort: 'echo' }] },
      },
    );
    await readyPods(cluster(), 'ours', 4);
  });

  /** The CLI with its input left open, on a terminal of 30 rows and 100 columns if asked. */
  function typeInto(args: string[], { terminal = false } = {}) {
    const berth = [process.execPath, BERTH, ...args];
    const size = { columns: 100, rows: 30 };
    const [program = '', ...rest] = terminal ? onTerminal(berth, size, `${cluster().home}/terminal`) : berth;
    const child = spawn(program, rest, { env: cluster().env });
    onTestFinished(() => void child.kill());
    let seen = '';
    for (const stream of [child.stdout, child.stderr]) {
      stream.on('data', (text) => {
        seen += text;
      });
    }
    return {
      type: (keys: string) => child.stdin.write(keys),
      shows: (text: string) => expect.poll(() => seen).toContain(text),
      code: once(child, 'close').then(([code]) => code),
    };
  }

  test("exec has the container's environment, keeps the streams apart, and exits with the command's code", async () => {
    expect(await inside('sh', '-c', 'echo $COLOUR; echo oops >&2; exit 7')).toEqual({
      code: 7,
      stdout: 'teal\n',
      stderr: 'oops\n',
    });
    expect(await inside('no-such-program')).toMatchObject({ code: 127, stderr: expect.stringContaining('no-such') });
    expect((await cluster().berth('exec', 'box', 'ls')).code).toBe(2);
  });

  test('arguments arrive as they were given, with or without a terminal', async () => {
    const words = ['$COLOUR', 'a b', '', "it's", '`id`; *', '--', '-n'];
    for (const flags of [[], ['-t']]) {
      const { stdout } = await cluster().berth('exec', ...flags, 'box', '--', 'printf', '[%s]', ...words);
      expect(stdout).toBe(words.map((word) => `[${word}]`).join(''));
    }
  });

  test('exec -i carries every byte both ways, and ends when the command does', async () => {
    const { env } = cluster();
    const input = randomBytes(3_000_000);
    const args = [BERTH, 'exec', '-i', 'box', '--', 'cat'];
    expect(execFileSync(process.execPath, args, { env, input, maxBuffer: 2 ** 23 }).equals(input)).toBe(true);
    const early = await runBerth(env, ['exec', '-i', 'box', '--', 'head', '-c', '3'], 'x'.repeat(3_000_000));
    expect(early).toEqual({ code: 0, stdout: 'xxx', stderr: '' });
    expect(await typeInto(['exec', '-i', 'box', '--', 'true']).code).toBe(0);
  });

  test('exec -it passes on the window size and Ctrl-C', async () => {
    const script = 'trap "exit 5" INT; stty size; while :; do sleep 0.05; done';
    const user = typeInto(['exec', '-it', 'box', '--', 'sh', '-c', script], { terminal: true });
    await user.shows('30 100');
    user.type('\x03');
    expect(await user.code).toBe(5);
  });

  test("attach talks to the main process, and ends with that process's code", async () => {
    const user = typeInto(['attach', '-i', 'reader']);
    user.type('hello\n');
    await user.shows('got hello');
    user.type('quit\n');
    expect(await user.code).toBe(4);
    expect((await cluster().berth('attach', '-i', 'box')).stderr).toContain('does not have "stdin: true"');
  });

  test('Ctrl-P Ctrl-Q detaches and leaves the process running', async () => {
    const user = typeInto(['attach', '-it', 'console'], { terminal: true });
    await user.shows('Attached');
    user.type('hello\r');
    await user.shows('got hello');
    user.type('\x10\x11');
    expect(await user.code).toBe(0);
    const { status } = (await cluster().client.get(kinds.Pod, 'console')) ?? {};
    expect(status?.containerStatuses[0]).toMatchObject({ ready: true, restartCount: 0 });
  });

  async function forward(...args: string[]) {
    const forwarder = startProcess(process.execPath, [BERTH, 'port-forward', ...args], cluster().env);
    onTestFinished(async () => void (await forwarder.stop()));
    const [, port] = await forwarder.waitFor(/Forwarding from 127\.0\.0\.1:(\d+) -> \d+\n/);
    const exchange = (data: Buffer | string) => buffer(connect(Number(port), '127.0.0.1').end(data));
    return { ...forwarder, port, exchange };
  }

  test("port-forward maps a Service's port to a pod's, and moves to that pod's replacement", async () => {
    const [first = ''] = await readyPods(cluster(), 'echo', 1);
    const { exchange, port } = await forward('service/echo', ':80');
    const data = randomBytes(2_000_000);
    const replies = await Promise.all([exchange(data), exchange('hi')]);
    expect(replies[0].equals(Buffer.concat([Buffer.from(`${first}:`), data]))).toBe(true);
    expect(String(replies[1])).toBe(`${first}:hi`);
    expect((await cluster().berth('port-forward', first, `${port}:echo`)).stderr).toContain('another program is using');

    await cluster().client.delete(kinds.Pod, first);
    await expect.poll(() => cluster().client.get(kinds.Pod, first)).toBeUndefined();
    const [second] = await readyPods(cluster(), 'echo', 1);
    expect(String(await exchange('again'))).toBe(`${second}:again`);
  });

  test('port-forward refuses an undeclared port, and reports one where nothing listens', async () => {
    await readyPods(cluster(), 'echo', 1);
    expect(await cluster().berth('port-forward', 'deploy/echo', ':7002')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('choose 7000 (echo) or 7001 (deaf)'),
    });
    const { exchange, waitFor } = await forward('deploy/echo', ':deaf');
    await expect(exchange('hi')).rejects.toThrow('ECONNRESET');
    await waitFor(/port 7001 .* nothing is listening/);
  });

  test('a simulated node says that it runs nothing', async () => {
    expect((await cluster().berth('logs', 'pretend')).stderr).toContain('sim-1, a simulated node that runs nothing');
  });

  test('top shows what pods and nodes use, and does not pass off no reading as none', async () => {
    const burn = 'const held = Buffer.alloc(200 * 2 ** 20, 1); for (let i = 0; ; i++) held[i % 4096] = i';
    const burner = { name: 'main', command: ['node', '-e', burn] };
    await applyAll(cluster(), podManifest('burner', [burner], real, { app: 'burner' }));
    onTestFinished(async () => void (await cluster().client.delete(kinds.Pod, 'burner', { gracePeriodSeconds: 0 })));
    await readyPods(cluster(), 'burner', 1);
    const top = async (...args: string[]) => (await cluster().berth('top', ...args)).stdout;
    await expect
      .poll(() => top('pods', '--sort-by', 'memory'))
      .toMatch(
        /^NAME +CPU\(cores\) +MEMORY\(bytes\)\nburner +[1-9]\d+m +2\d\dMi\n.*\npretend +<unknown> +<unknown>\n$/s,
      );
    expect(await top('pod', 'box', '--containers', '--no-headers')).toMatch(/^box +main +\d{1,2}m +\d{1,2}Mi\n$/);
    expect(await top('nodes')).toMatch(/\nnode-1 +[1-9]\d*m +\d+% +\d+Mi +\d+%\nsim-1( +<unknown>){4}\n$/);
  });
});
