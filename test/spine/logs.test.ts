import { execFileSync } from 'node:child_process';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { cannotRun, useCluster } from '../support/cluster.ts';
import { BERTH } from '../support/deployments.ts';
import { applyAll, deploymentManifest, podManifest, readyPods, shell } from '../support/pods.ts';
import { startProcess } from '../support/processes.ts';

const EVERY_BYTE = 'Buffer.from(Array.from({ length: 300000 }, (_, i) => i % 256))';

describe.skipIf(cannotRun)('logs', () => {
  const cluster = useCluster();
  const logs = (...args: string[]) => cluster().berth('logs', ...args);
  const printed = async (...args: string[]) => (await logs(...args)).stdout;
  const status = async (name: string) => (await cluster().client.get(kinds.Pod, name))?.status;
  const once = { restartPolicy: 'Never' };

  beforeAll(async () => {
    const web = [shell('seq 12; exec sleep 600'), shell('printf $HOSTNAME >&2; exec sleep 600', { name: 'side' })];
    await applyAll(
      cluster(),
      deploymentManifest('web', 2, web, { initContainers: [shell('echo prepared', { name: 'init' })] }),
      podManifest('bytes', [{ name: 'main', command: ['node', '-e', `process.stdout.write(${EVERY_BYTE})`] }], once),
      podManifest('slow', [shell('echo first; until [ -e go ]; do sleep 0.02; done; echo last')], once, {
        app: 'slow',
      }),
      podManifest('crash', [shell('[ -e ran ] || { touch ran; echo crashed; exit 1; }; echo well; exec sleep 600')]),
      podManifest('huge', [shell('true', { resources: { requests: { cpu: '9000' } } })]),
      podManifest('stuck', [shell('true', { envFrom: [{ secretRef: { name: 'absent' } }] })]),
    );
  });

  test('reads one pod of a workload, any container, or all that a selector picks', async () => {
    const [first = '', second] = await readyPods(cluster(), 'web', 2);
    const tail = { code: 0, stdout: '11\n12\n', stderr: expect.stringMatching(/^Found 2 pods, using pod\/web-/) };
    await expect.poll(() => logs('deployment/web', '--tail', '2')).toMatchObject(tail);
    await expect.poll(() => printed(first, '-c', 'side')).toBe(first);
    await expect
      .poll(() => printed('-l', 'app=web', '-c', 'side', '--prefix'))
      .toBe(`[pod/${first}/side] ${first}\n[pod/${second}/side] ${second}\n`);
    expect(await printed(first, '--all-containers', '--tail=1')).toBe(`prepared\n12\n${first}\n`);
  });

  test('gives back every byte, also once the pod has ended', async () => {
    await expect.poll(async () => (await status('bytes'))?.phase).toBe('Succeeded');
    const output = execFileSync(process.execPath, [BERTH, 'logs', 'bytes'], { env: cluster().env });
    expect(output.equals(Buffer.from(Array.from({ length: 300_000 }, (_, i) => i % 256)))).toBe(true);
  });

  test('follows until the container exits', async () => {
    await readyPods(cluster(), 'slow', 1);
    const follower = startProcess(process.execPath, [BERTH, 'logs', '-f', 'slow'], cluster().env);
    onTestFinished(async () => void (await follower.stop()));
    await follower.waitFor(/first/);
    await cluster().berth('exec', 'slow', '--', 'touch', 'go');
    expect(await follower.exited).toBe(0);
    expect(follower.output()).toBe('first\nlast\n');
  });

  test('--previous reads the run that crashed', async () => {
    await expect.poll(() => printed('crash')).toBe('well\n');
    expect(await printed('crash', '--previous')).toBe('crashed\n');
  });

  test('says why there is nothing to read', async () => {
    const failure = (text: RegExp) => ({ code: 1, stdout: '', stderr: expect.stringMatching(text) });
    await expect.poll(() => logs('huge')).toEqual(failure(/pod huge is pending, and has no node: .*cpu/i));
    await expect.poll(() => logs('stuck')).toEqual(failure(/has not started: .*absent/));
    expect(await logs('bytes', '-c', 'other')).toEqual(failure(/no container "other"; choose main/));
    expect(await logs('bytes', '-p')).toEqual(failure(/no previous run/));
    expect(await logs('deploy/none')).toEqual(failure(/deployment\/none not found/));
    expect((await logs()).code).toBe(2);
  });
});
