import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { afterAll, beforeAll } from 'vitest';
import { packagePath } from '../../../libs/basics/process/package-path.ts';
import { type BerthClient, connect } from '../../../libs/client/berth/client.ts';
import { runBerth } from '../../support/cluster.ts';
import { BERTH, environmentFor } from '../../support/deployments.ts';
import { freePort } from '../../support/ports.ts';
import { type Started, startProcess } from '../../support/processes.ts';
import { type Server, type ServerName, type ServerOptions, startServer } from '../../support/servers.ts';

const SETTINGS = { BERTH_LEASE_TTL: '2s', BERTH_HEARTBEAT: '300ms', BERTH_STOP_DELAY: '0', BERTH_LOG_LEVEL: 'info' };
export const ELECTED = ['storage', 'pod-source', 'scheduler-offer', 'storage-extender', 'controller'];
const WALL_CLOCK = `--import=${pathToFileURL(packagePath('dist', 'chaos', 'rig', 'wall-clock.js'))}`;

/** Each service in a process of its own, on a NATS and an etcd that a test may restart. */
export function useServices(settings: Record<string, string> = {}) {
  const replicas = new Map<string, Started[]>();
  const servers = new Map<ServerName, { server: Server; options: ServerOptions }>();
  const urlOf = (name: ServerName) => servers.get(name)?.server.url ?? '';
  let home = '';
  let client: BerthClient;
  const clockFileOf = (name: string) => join(home, `${name}.clock`);
  const running = (name: string) =>
    (replicas.get(name) ?? []).filter(({ child }) => child.exitCode === null && child.signalCode === null);

  /** `name` is a service's, or a node's. Later replicas of a service are standbys. */
  function serve(name: string, overrides: Record<string, string> = {}): Started {
    const own = { BERTH_NATS: urlOf('nats'), BERTH_STORE: urlOf('etcd'), BERTH_PORT: '0' };
    const args = name.startsWith('node-') ? ['agent', '--node-name', name] : [name];
    const environment = environmentFor(home, {
      ...SETTINGS,
      ...own,
      ...settings,
      ...overrides,
      CLOCK_OFFSET_FILE: clockFileOf(name),
    });
    const started = startProcess(process.execPath, [WALL_CLOCK, BERTH, 'serve', ...args], environment);
    replicas.set(name, [...(replicas.get(name) ?? []), started]);
    return started;
  }

  async function start(name: ServerName, options: ServerOptions) {
    servers.set(name, { server: await startServer(name, options), options });
  }

  beforeAll(async () => {
    home = await mkdtemp(join(tmpdir(), 'berth-'));
    await start('nats', { port: await freePort() });
    await start('etcd', { port: await freePort(), args: [`--data-dir=${join(home, 'etcd')}`] });
    await Promise.all(['api', ...ELECTED].map((name) => serve(name).waitFor(/ is ready/)));
    await Promise.all(['node-1', 'node-2'].map((name) => serve(name).waitFor(/ is ready/)));
    client = await connect({ home });
  });

  afterAll(async () => {
    client?.close();
    const all = [...replicas.values()].flat();
    await Promise.all(all.map((each) => each.stop('SIGKILL')));
    await runBerth(environmentFor(home), ['down']);
    for (const { server } of servers.values()) await server.close();
    if (process.env.TEST_LOG) process.stderr.write(all.map((each) => each.output()).join(''));
    await rm(home, { recursive: true, force: true });
  });

  return {
    serve,
    get client() {
      return client;
    },
    get home() {
      return home;
    },
    natsUrl: () => urlOf('nats'),
    /** The oldest replica that still runs. */
    first: (name: string) => running(name)[0] as Started,
    /** Puts the wall clock of its replicas, and of those to come, so far from the machine's. */
    async setClock(name: string, hours: number) {
      await writeFile(clockFileOf(name), String(hours * 3_600_000));
      for (const { child } of running(name)) child.kill('SIGUSR2');
    },
    berth: (args: string[], input = '') => runBerth(environmentFor(home), args, input),
    /** Kills the server, and starts it again after `meanwhile`. etcd keeps its data. */
    async restart(name: ServerName, meanwhile: () => Promise<unknown>) {
      const { server, options } = servers.get(name) as { server: Server; options: ServerOptions };
      await server.close();
      await meanwhile();
      await start(name, options);
    },
  };
}
