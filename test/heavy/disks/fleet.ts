import { afterAll, beforeAll } from 'vitest';
import { type Cluster, startCluster } from '../../support/cluster.ts';
import { BERTH } from '../../support/deployments.ts';
import { type Started, startProcess } from '../../support/processes.ts';
import { QUICK_VOLUMES } from '../../support/volumes.ts';

/** A cluster with each service in its own process, whose agents and leaders the test starts and kills. */
export function useFleet() {
  const processes = new Map<string, Started>();
  let cluster: Cluster;
  beforeAll(async () => {
    cluster = await startCluster({
      nodes: 0,
      env: { ...QUICK_VOLUMES, BERTH_HEARTBEAT: '500ms', BERTH_VOLUME_REFRESH: '3s' },
    });
  });
  afterAll(async () => {
    await Promise.all([...processes.values()].map((each) => each.stop('SIGKILL')));
    await cluster?.close();
  });

  /** Kills the process of that name, if there is one, and starts it again. A name such as "n1" is an agent's. */
  async function restart(name: string, ...flags: string[]): Promise<void> {
    const isAgent = /^n\d$/.test(name);
    if (processes.has(name)) await processes.get(name)?.stop('SIGKILL');
    else if (!isAgent) process.kill(cluster.pidOf(name), 'SIGKILL');
    const service = isAgent ? ['agent', '--node-name', name] : [name, '--lease-ttl', '1500ms'];
    const started = startProcess(
      process.execPath,
      [BERTH, 'serve', ...service, '--nats', cluster.natsUrl, ...flags],
      cluster.env,
    );
    processes.set(name, started);
    await started.waitFor(/ is ready/);
  }

  /** What the services and the latest of each agent have logged. */
  const output = () => [cluster, ...processes.values()].map((each) => each.output()).join('\n');

  return { cluster: () => cluster, restart, output, kill: (name: string) => processes.get(name)?.stop('SIGKILL') };
}
