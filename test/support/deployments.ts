import { join } from 'node:path';
import { freePort } from './ports.ts';
import { type Started, startProcess } from './processes.ts';
import { projectRoot } from './programs.ts';
import { startServer } from './servers.ts';

export const BERTH = join(projectRoot, 'bin', 'berth.js');

export interface DeploymentOptions {
  readonly nodes: number;
  /** Embedded only. */
  readonly simulatedNodes: number;
  readonly env: NodeJS.ProcessEnv;
  /** Embedded only. What runs in place of `berth`, such as that program as another user. */
  readonly command?: readonly string[];
  /** Separate only. */
  readonly etcdArgs?: readonly string[];
}

/** Berth's own processes, in one of its two shapes. */
export interface Deployment {
  httpPort(): number;
  /** Empty when embedded. */
  readonly natsUrl: string;
  /** The id of the latest process that was started with this argument, such as "agent". */
  pidOf(argument: string): number;
  /** What they have logged. */
  output(): string;
  /** Sends every one of them a signal, and waits for them to end. */
  kill(signal: NodeJS.Signals): Promise<void>;
  /** Starts them again on the same state, after `kill`. */
  restart(): Promise<void>;
  close(): Promise<void>;
}

/** The environment of a cluster in `home`, untouched by the developer's own settings, container engine or network. */
export function environmentFor(home: string, settings: Record<string, string> = {}): NodeJS.ProcessEnv {
  // Public authorities are of no use on loopback, and reading them is a third of a command's time. Node always reads
  // its own, but OpenSSL's only as they are needed, unless a variable names a file of them.
  const unwanted = /^(BERTH_|(NODE_EXTRA_CA_CERTS|SSL_CERT_FILE)$)/;
  const NODE_OPTIONS = `${process.env.NODE_OPTIONS ?? ''} --use-openssl-ca`;
  const inherited = Object.entries(process.env).filter(([name]) => !unwanted.test(name));
  const apart = { BERTH_HOME: home, BERTH_CONTAINER_ENGINE: 'off', BERTH_POD_NETWORK: 'off' };
  return { ...Object.fromEntries(inherited), NODE_OPTIONS, ...apart, ...settings };
}

function supervise(
  launch: (run: (...args: string[]) => Started) => Promise<number>,
  env: NodeJS.ProcessEnv,
  [program = '', ...leading]: readonly string[] = [process.execPath, BERTH],
): Deployment {
  const processes: Started[] = [];
  let httpPort = 0;
  const kill = async (signal: NodeJS.Signals) => void (await Promise.all(processes.map((each) => each.stop(signal))));
  function run(...args: string[]): Started {
    const started = startProcess(program, [...leading, ...args], env);
    processes.push(started);
    return started;
  }
  return {
    httpPort: () => httpPort,
    natsUrl: '',
    pidOf: (argument) => processes.findLast(({ child }) => child.spawnargs.includes(argument))?.child.pid ?? Number.NaN,
    output: () => processes.map((each) => each.output()).join(''),
    kill,
    async restart() {
      try {
        httpPort = await launch(run);
      } catch (error) {
        await kill('SIGKILL');
        throw error;
      }
    },
    close: () => kill('SIGKILL'),
  };
}

export async function deployEmbedded({ nodes, simulatedNodes, env, command }: DeploymentOptions): Promise<Deployment> {
  async function launch(run: (...args: string[]) => Started): Promise<number> {
    const up = run('up', '--port', '0', '--nodes', `${nodes}`, '--simulated-nodes', `${simulatedNodes}`);
    return Number((await up.waitFor(/^Berth is ready.*HTTP on [\d.]+:(\d+),/m))[1]);
  }
  const deployment = supervise(launch, env, command);
  await deployment.restart();
  return deployment;
}

export async function deploySeparately({ nodes, env, etcdArgs }: DeploymentOptions): Promise<Deployment> {
  const [nats, etcd] = await Promise.all([startServer('nats'), startServer('etcd', { args: etcdArgs })]);
  const closeServers = async () => void (await Promise.all([nats.close(), etcd.close()]));
  const deployment = supervise(async (run) => {
    const serve = (service: string, ...args: string[]) =>
      run('serve', service, '--nats', nats.url, ...args).waitFor(/ is ready/);
    const httpPort = await freePort();
    await Promise.all([
      serve('storage', '--store', etcd.url),
      serve('api', '--port', '0'),
      ...['pod-source', 'scheduler-offer', 'storage-extender', 'controller', 'command-delivery'].map((service) =>
        serve(service),
      ),
    ]);
    await Promise.all([
      serve('router', '--http-port', `${httpPort}`, '--https-port', '0'),
      ...Array.from({ length: nodes }, (_, index) => serve('agent', '--node-name', `node-${index + 1}`)),
    ]);
    return httpPort;
  }, env);
  await deployment.restart().catch(async (error) => {
    await closeServers();
    throw error;
  });
  return { ...deployment, natsUrl: nats.url, close: () => deployment.close().then(closeServers) };
}
