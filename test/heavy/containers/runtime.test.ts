import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { KILL_RUNS } from '../../../services/agent/disks/lease/watchdog-script.ts';
import { onHostPorts } from '../../../services/agent/pod/pod-state.ts';
import { probeTargetOf, runAction } from '../../../services/agent/pod/probes/actions.ts';
import { listeningPorts } from '../../../services/agent/runtimes/container/network/listening-ports.ts';
import { freePort } from '../../support/ports.ts';
import { closing, temporaryFolder } from '../../support/services.ts';
import { type Engine, PRODUCT, startEngine } from './engine.ts';
import { notIsolated } from './isolation.ts';
import { exec, forever, IMAGE, idle, NO_RESOURCES, openNode, shell } from './runtime.fixture.ts';

const MIB = 2 ** 20;
const READ_LIMITS = `cd /sys/fs/cgroup
  if [ -e memory.max ]; then cat memory.max cpu.max; else cat memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us; fi`;

describe.skipIf(notIsolated)('the container runtime', () => {
  let engine: Engine;
  beforeAll(async () => {
    engine = await startEngine();
    await engine.makeImage(IMAGE, {}, ['ENTRYPOINT ["echo", "entrypoint"]', 'CMD ["cmd"]']);
  });
  afterAll(() => engine?.close());

  test("command and args replace the image's as in Kubernetes", async () => {
    const { output, runtime } = await openNode(engine);
    expect(runtime.version).toMatch(new RegExp(`^${PRODUCT}://\\d`));
    expect(runtime.limitations).toEqual([]);
    const outputs = [{}, { args: ['own'] }, { command: ['echo', 'own'] }].map((container) => output(container));
    expect(await Promise.all(outputs)).toEqual(['entrypoint cmd', 'entrypoint own', 'own']);
  });

  test('a container gets its variables, folder and mounts, and its exit and output are kept', async () => {
    const node = await openNode(engine);
    const hostPath = await temporaryFolder();
    const script =
      'echo "$GREETING" $PWD $(hostname); echo kept > "/da ta/file"; touch /fixed/file 2>&-; exit $((6 + $?))';
    const mounts = [
      { volume: 'a', hostPath, mountPath: '/da ta', readOnly: false },
      { volume: 'a', hostPath, mountPath: '/fixed', readOnly: true },
    ];
    const pod = node.pod([{ ...shell(script), workingDir: '/tmp' }]);
    const { exited, run } = await node.start(pod, { mounts, environment: new Map([['GREETING', 'a=b\n"c"']]) });
    expect((await exited).code).toBe(7);
    expect(await node.logs(run)).toBe('a=b\n"c" /tmp pod\n');
    expect(await node.logs(run, { tailLines: 1 })).toBe('"c" /tmp pod\n');
    expect(await readFile(join(hostPath, 'file'), 'utf8')).toBe('kept\n');
  });

  test("a pod's containers share localhost, and its published port outlasts a restart", async () => {
    const node = await openNode(engine);
    const hostPort = await freePort();
    const server = shell('echo hello > /tmp/index.html; exec httpd -f -h /tmp');
    const pod = node.pod([{ ...server, ports: [{ containerPort: 80, hostPort }] }, idle]);
    const [first, neighbour] = await Promise.all([node.start(pod), node.start(pod, { container: 'c1' })]);
    // As a lease's watchdog does, with no call to the engine.
    execFileSync('sh', ['-c', KILL_RUNS, 'sh', first.mark]);
    expect((await first.exited).code).toBe(137);
    await node.start(pod, { attempt: 1 });
    await expect.poll(async () => (await fetch(`http://127.0.0.1:${hostPort}`)).text()).toBe('hello\n');
    expect((await exec(neighbour, 'wget -qO- http://127.0.0.1')).stdout).toBe('hello');
    // As when it cleans up after a crash, the agent knows only the pod's folder.
    await node.runtime.removePod({ ...pod, namespace: '', name: '' });
    expect(await engine.cli('ps', '--all', '--quiet')).toBe('');
  });

  test("a TCP probe through the engine's proxy passes only once the program listens for others", async () => {
    const node = await openNode(engine);
    const proxy = closing(createServer((socket) => socket.destroy()).listen(await freePort(), '127.0.0.1'));
    await once(proxy, 'listening');
    const instance = await node.start(node.pod([shell('httpd -p 127.0.0.1:81; httpd -p 0.0.0.0:82; exec httpd -f')]));
    const { signal } = new AbortController();
    const probe = (port: number) => {
      const ports = new Map([['c0', [{ containerPort: port, hostPort: proxy.address().port }]]]);
      const target = probeTargetOf(
        { ...instance, address: undefined },
        { state: { ports, network: onHostPorts() }, container: 'c0', host: '127.0.0.1' },
      );
      return runAction({ tcpSocket: { host: '', port: `${port}` } }, target, { signal });
    };
    await expect.poll(() => probe(80)).toBeUndefined();
    expect(await Promise.all([81, 82, 83].map(probe))).toEqual([
      'nothing listens on port 81',
      undefined,
      'nothing listens on port 83',
    ]);
    const [inspected] = JSON.parse(await engine.cli('inspect', instance.id.replace('container://', '')));
    const withoutCat = await listeningPorts(inspected, () => Promise.reject(new Error('no cat')), signal);
    const inVirtualMachine = await listeningPorts({ ...inspected, State: { Pid: 1 } }, instance.exec, signal);
    // The agent listens there too, on a high port, for the pod's calls to Services.
    for (const found of [withoutCat, inVirtualMachine])
      expect(found?.filter((port) => port < 100).sort()).toEqual([80, 82]);
  });

  test('a pod that has ended gives up its port and keeps its logs, and may come back on another', async () => {
    const node = await openNode(engine);
    const [before, after] = [await freePort(), await freePort()];
    const server = shell('echo up | tee /tmp/index.html; exec httpd -f -h /tmp');
    const pod = node.pod([{ ...server, ports: [{ containerPort: 80, hostPort: before }] }]);
    const get = async (port: number) => (await fetch(`http://127.0.0.1:${port}`)).text();
    const first = await node.start(pod);
    await expect.poll(() => get(before)).toBe('up\n');
    await first.stop(0);
    await node.runtime.releasePod(pod);
    expect([await engine.cli('ps', '--quiet'), await node.logs(first.run)]).toEqual(['', 'up\n']);
    pod.ports.get('c0')[0].hostPort = after;
    await node.start(pod, { attempt: 1 });
    await expect.poll(() => get(after)).toBe('up\n');
  });

  test('limits are set, change in place, and are enforced', async () => {
    const node = await openNode(engine);
    const resources = { cpuRequestMilli: 100, cpuLimitMilli: 500, memoryLimitBytes: 32 * MIB };
    const instance = await node.start(node.pod([idle]), { resources });
    expect((await exec(instance, READ_LIMITS)).stdout).toMatch(/^33554432\n50000\b/);
    await instance.resize({ ...resources, cpuLimitMilli: 250, memoryLimitBytes: 64 * MIB });
    expect((await exec(instance, READ_LIMITS)).stdout).toMatch(/^67108864\n25000\b/);
    await exec(instance, 'head -c 8000000 /dev/zero > /dev/shm/ballast');
    const { cpuMs, memoryBytes } = await instance.usage();
    expect(cpuMs).toBeGreaterThan(0);
    expect(memoryBytes).toBeGreaterThan(8e6);
    expect(memoryBytes).toBeLessThan(64 * MIB);
    await instance.resize(NO_RESOURCES);
    expect((await exec(instance, READ_LIMITS)).stdout).toMatch(/\n(-1|max)\b/);
    // Docker learns of the kill from an event, which it loses if the container has only just started or has ended.
    const script = 'sleep 1; head -c 200000000 /dev/zero | tail; code=$?; sleep 1; exit $code';
    const hog = await node.start(node.pod([shell(script)]), { resources });
    // Podman 4.3 does not record that it was for memory.
    expect(await hog.exited).toMatchObject({ code: 137, ...(PRODUCT === 'docker' && { reason: 'OOMKilled' }) });
  });

  test('logs can be followed to the end, and stay within their cap', async () => {
    const node = await openNode(engine);
    const { run } = await node.start(node.pod([shell('echo one; sleep 1; echo two >&2')]));
    expect(await node.logs(run, { follow: true })).toBe('one\ntwo\n');
    const flood = await node.output(shell('head -c 3000000 /dev/zero | tr "\\0" x; sleep 0.2; echo; echo last'));
    expect(flood.length).toBeLessThan(2 * 65_536);
    expect(flood).toMatch(/last$/);
  });

  test('exec has input, two outputs, an exit code and a terminal, and ends when abandoned', async () => {
    const node = await openNode(engine);
    const instance = await node.start(node.pod([idle]));
    expect(await exec(instance, 'echo out; echo err >&2; exit 3')).toEqual({ stdout: 'out', stderr: 'err', code: 3 });
    const counting = await instance.exec(['wc', '-c'], { stdin: true, signal: forever });
    counting.stdin.end(Buffer.alloc(300_000));
    expect([await text(counting.stdout), await counting.exitCode]).toEqual(['300000\n', 0]);

    // Docker 20.10 sizes a terminal only after the command has started.
    const wait = 'until [ "$(stty size 2>&-)" = "$0" ]; do sleep 0.1; done; echo "$0"';
    const terminal = { columns: 100, rows: 30 };
    const sized = await instance.exec(['sh', '-c', `sh -c '${wait}' '30 100'; sh -c '${wait}' '9 50'`], {
      terminal,
      signal: forever,
    });
    await once(sized.stdout, 'readable');
    sized.resize({ columns: 50, rows: 9 });
    expect(await text(sized.stdout)).toBe('30 100\r\n9 50\r\n');

    const abandon = new AbortController();
    const stuck = await instance.exec(['sh', '-c', 'echo started; sleep 777; true'], { signal: abandon.signal });
    await once(stuck.stdout, 'data');
    abandon.abort();
    expect(await stuck.exitCode).toBe(137);
    await expect.poll(async () => (await exec(instance, 'ps')).stdout).not.toContain('sleep 777');
    const missing = await instance.exec(['no-such-program'], { signal: forever });
    expect(await missing.exitCode).toBeGreaterThan(125);
  });

  test('attach talks to the main process until it ends', async () => {
    const node = await openNode(engine);
    const instance = await node.start(node.pod([{ ...shell('while read l; do echo "<$l>"; done'), stdin: true }]));
    const session = await instance.attach({ stdin: true, signal: forever });
    session.stdin.write('one\n');
    expect(String((await once(session.stdout, 'data'))[0])).toBe('<one>\n');
    await instance.signal('SIGKILL');
    expect(await session.exitCode).toBe(137);
  });

  test('securityContext is honoured', async () => {
    const node = await openNode(engine);
    const securityContext = {
      runAsUser: 1234,
      readOnlyRootFilesystem: true,
      allowPrivilegeEscalation: false,
      capabilities: { drop: ['ALL'], add: ['NET_RAW'] },
    };
    const script = `id; grep -E '^(CapBnd|NoNewPrivs)' /proc/self/status; grep ' / ' /proc/mounts; httpd -p 80 && echo listens`;
    const pod = {
      securityContext: { runAsUser: 1, runAsGroup: 55, runAsNonRoot: true, fsGroup: 66, supplementalGroups: [77] },
    };
    expect(await node.output({ ...shell(script), securityContext }, pod)).toMatch(
      /^uid=1234\S* gid=55\S* groups=\S*66,77\nCapBnd:\t0+2000\nNoNewPrivs:\t1\n\S+ \/ \S+ ro,.*\nlistens$/,
    );
    await expect(node.output(idle, { securityContext: { runAsNonRoot: true } })).rejects.toMatchObject({
      reason: 'CreateContainerConfigError',
      message: expect.stringContaining('would run as root'),
    });
  });

  test('a container that cannot start says why, and can be tried again', async () => {
    const node = await openNode(engine);
    const pod = node.pod([{ command: ['no-such-program'] }]);
    await expect(node.start(pod)).rejects.toMatchObject({
      reason: 'RunContainerError',
      message: expect.stringContaining('no-such-program'),
    });
    expect(await node.runtime.adopt({ pod, container: 'c0', attempt: 0 })).toBeUndefined();
    expect((await (await node.start(pod, { command: ['true'] })).exited).code).toBe(0);
  });

  test('stop asks first, and forces a container that does not listen', async () => {
    const node = await openNode(engine);
    const pod = node.pod([shell('trap "exit 5" TERM; echo ready; sleep 600 & wait'), { command: ['sleep', '600'] }]);
    const [polite, deaf] = [await node.start(pod), await node.start(pod, { container: 'c1' })];
    await expect.poll(() => node.logs(polite.run)).toBe('ready\n');
    await Promise.all([polite.stop(60_000), deaf.stop(200)]);
    expect([(await polite.exited).code, (await deaf.exited).code]).toEqual([5, 137]);
  });

  test('containers outlive the agent and the engine, and an exit in between is not lost', async () => {
    const node = await openNode(engine);
    const pod = node.pod([idle, idle]);
    const [stays, dies] = [await node.start(pod), await node.start(pod, { container: 'c1' })];
    await node.restart();
    process.kill(dies.pid, 'SIGKILL');
    expect((await (await node.runtime.adopt(dies.run)).exited).code).toBe(137);
    const adopted = await node.runtime.adopt(stays.run);
    expect(adopted).toMatchObject({ id: stays.id, pid: stays.pid, startedAtMs: stays.startedAtMs });
    let stopped: Promise<void>;
    await engine.restart(() => {
      stopped = adopted.stop(60_000);
      expect(existsSync(`/proc/${stays.pid}`)).toBe(true);
    });
    await stopped;
    expect((await adopted.exited).code).toBe(0);
  });

  test('containers whose sandbox dies are ended, and start again in a working one', async () => {
    const node = await openNode(engine);
    const pod = node.pod([idle]);
    const first = await node.start(pod);
    await engine.cli('kill', await engine.cli('ps', '--quiet', '--filter', 'ancestor=localhost/berth-sandbox:2'));
    expect((await first.exited).code).toBe(137);
    const second = await node.start(pod, { attempt: 1 });
    expect((await exec(second, 'ip address')).stdout).toContain(`inet ${second.address}/`);
  });
});
