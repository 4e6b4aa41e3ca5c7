import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freePort } from './ports.ts';
import { startProcess } from './processes.ts';
import { findOnPath, unpackProgram } from './programs.ts';

export interface Server {
  /** As `--nats` or `--store` takes it. */
  readonly url: string;
  close(): Promise<void>;
}

export interface ServerOptions {
  /** To start a server again where one was. */
  readonly port?: number;
  readonly args?: readonly string[];
}

interface Recipe {
  readonly program: string;
  readonly debian: readonly [name: string, path: string];
  readonly image: string;
  readonly scheme: string;
  readonly ready: RegExp;
  args(host: string, port: number, folder: string, sparePort: number): string[];
}

const RECIPES = {
  nats: {
    program: 'nats-server',
    debian: ['nats-server', 'usr/sbin/nats-server'],
    image: process.env.TEST_NATS_IMAGE ?? 'nats:2.10-alpine',
    scheme: 'nats',
    ready: /Server is ready/,
    args: (host, port) => ['--addr', host, '--port', String(port)],
  },
  etcd: {
    program: 'etcd',
    debian: ['etcd-server', 'usr/bin/etcd'],
    image: process.env.TEST_ETCD_IMAGE ?? 'quay.io/coreos/etcd:v3.5.17',
    scheme: 'etcd',
    ready: /serving (insecure )?client requests|serving client traffic (in)?securely/,
    args: (host, port, folder, sparePort) => [
      `--data-dir=${folder}`,
      `--listen-client-urls=http://${host}:${port}`,
      `--advertise-client-urls=http://127.0.0.1:${port}`,
      `--listen-peer-urls=http://127.0.0.1:${sparePort}`,
      // A single member elects itself after one timeout, so a short one starts sooner.
      '--heartbeat-interval=20',
      '--election-timeout=200',
    ],
  },
} satisfies Record<string, Recipe>;

export type ServerName = keyof typeof RECIPES;
type Source = { readonly program: string } | { readonly image: string } | { readonly missing: string };

/** Only an image the engine already has: tests never pull. */
async function engineHas(image: string): Promise<boolean> {
  if (!process.env.DOCKER_HOST && !findOnPath('docker')) return false;
  try {
    const { getContainerRuntimeClient, ImageName } = await import('testcontainers');
    return await (await getContainerRuntimeClient()).image.exists(ImageName.fromString(image));
  } catch {
    return false;
  }
}

async function findSource({ program, image, debian }: Recipe): Promise<Source> {
  const installed = findOnPath(program);
  if (installed) return { program: installed };
  if (await engineHas(image)) return { image };
  try {
    return { program: unpackProgram(...debian) };
  } catch (error) {
    return {
      missing: `${program} is not on PATH, no container engine has ${image}, and apt could not supply it (${error})`,
    };
  }
}

const sources = new Map<ServerName, Promise<Source>>();

function sourceOf(name: ServerName): Promise<Source> {
  const source = sources.get(name) ?? findSource(RECIPES[name]);
  sources.set(name, source);
  return source;
}

/** For `describe.skipIf`. Says loudly why tests are skipped, and throws instead under CI=true. */
export async function lacks(...names: ServerName[]): Promise<boolean> {
  for (const name of names) {
    const source = await sourceOf(name);
    if (!('missing' in source)) continue;
    if (process.env.CI === 'true') throw new Error(source.missing);
    process.stderr.write(`\nSKIPPING the tests that need ${name}: ${source.missing}\n`);
    return true;
  }
  return false;
}

async function startContainer(recipe: Recipe, image: string, port: number, args: readonly string[]) {
  const { GenericContainer, Wait } = await import('testcontainers');
  const container = await new GenericContainer(image)
    .withEntrypoint([recipe.program])
    .withCommand([...recipe.args('0.0.0.0', port, '/data', 2380), ...args])
    .withExposedPorts({ container: port, host: port })
    .withWaitStrategy(Wait.forLogMessage(recipe.ready))
    .start();
  return async () => void (await container.stop());
}

async function startProgram(recipe: Recipe, program: string, port: number, args: readonly string[]) {
  const folder = await mkdtemp(join(tmpdir(), 'berth-server-'));
  const server = startProcess(program, [...recipe.args('127.0.0.1', port, folder, await freePort()), ...args]);
  await server.waitFor(recipe.ready);
  return async () => {
    await server.stop('SIGKILL');
    await rm(folder, { recursive: true, force: true });
  };
}

/** A real server on loopback: from PATH, else in a container, else unpacked from Debian's package. */
export async function startServer(name: ServerName, options: ServerOptions = {}): Promise<Server> {
  const recipe: Recipe = RECIPES[name];
  const source = await sourceOf(name);
  if ('missing' in source) throw new Error(source.missing);
  const { port = await freePort(), args = [] } = options;
  const close = await ('image' in source
    ? startContainer(recipe, source.image, port, args)
    : startProgram(recipe, source.program, port, args));
  return { url: `${recipe.scheme}://127.0.0.1:${port}`, close };
}
