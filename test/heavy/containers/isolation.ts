import { execFile } from 'node:child_process';
import { promisify } from 'node:util';

/** These tests make bridges and firewall rules, so they run only inside the namespaces that their script makes. */
export const notIsolated = process.env.TEST_ISOLATED !== 'true';
if (notIsolated) {
  const advice = 'run these tests as root, with their script in .ci/suites';
  if (process.env.CI === 'true') throw new Error(advice);
  process.stderr.write(`\nSKIPPING: ${advice}\n`);
}

/** Settings for a cluster that has the pod network. It would change the machine's own, outside those namespaces. */
export const ON_POD_NETWORK = { BERTH_POD_NETWORK: notIsolated ? 'off' : 'auto' };

export async function run(command: readonly string[], env = process.env): Promise<string> {
  return (await promisify(execFile)(command[0], command.slice(1), { env })).stdout.trim();
}
