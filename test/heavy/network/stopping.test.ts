import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { BERTH, environmentFor } from '../../support/deployments.ts';
import { type Started, startProcess } from '../../support/processes.ts';
import { temporaryFolder } from '../../support/services.ts';
import { notIsolated } from './namespaces.ts';
import { temporaryNamespace } from './network-runner.ts';

/** Only the pod network carries a UDP node port, so every node sets it up. */
const SERVICE = {
  apiVersion: 'v1',
  kind: 'Service',
  metadata: { name: 'metrics' },
  spec: { type: 'NodePort', selector: { app: 'metrics' }, ports: [{ port: 8125, protocol: 'UDP' }] },
};

describe.skipIf(notIsolated)('berth up with two nodes', () => {
  test('leaves its network at SIGTERM, and nothing after down or Ctrl-C', async () => {
    const [machine, home] = await Promise.all([temporaryNamespace('machine'), temporaryFolder()]);
    await machine.run(['sh', '-c', 'echo 0 >/proc/sys/net/ipv4/ip_forward']);
    const env = environmentFor(home, { BERTH_POD_NETWORK: 'auto' });
    function berth(...args: string[]): Started {
      const started = startProcess('nsenter', [`--net=${machine.path}`, process.execPath, BERTH, ...args], env);
      onTestFinished(async () => void (await started.stop('SIGKILL')));
      return started;
    }
    async function up(): Promise<Started> {
      const started = berth('up', '--nodes', '2');
      await started.waitFor(/Berth is ready/);
      return started;
    }
    const script = 'ip -brief address; ip route show table all; nft list tables; cat /proc/sys/net/ipv4/ip_forward';
    const configuration = () => machine.run(['sh', '-ec', script]);
    const SET_UP = /berth0 .*\.1\/32 .*\.1\/32.*table inet berth\n1\n$/s;
    const untouched = await configuration();

    const first = await up();
    expect(await configuration()).toBe(untouched);
    await writeFile(join(home, 'service.json'), JSON.stringify(SERVICE));
    expect(await berth('apply', '-f', join(home, 'service.json')).exited).toBe(0);
    await expect.poll(configuration).toMatch(SET_UP);
    await first.stop('SIGTERM');
    expect(await configuration()).toMatch(SET_UP);
    expect(await berth('down').exited).toBe(0);
    expect(await configuration()).toBe(untouched);

    const second = await up();
    await expect.poll(configuration).toMatch(SET_UP);
    await second.stop('SIGINT');
    expect(await configuration()).toBe(untouched);
  });
});
