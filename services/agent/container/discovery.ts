import { stat } from 'node:fs/promises';
import { get, type IncomingMessage } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { BerthError, errnoOf, messageOf } from '../../../libs/errors/berth-error.ts';

const PROBE_TIMEOUT_MS = 5_000;

export interface EngineInfo {
  readonly socket: string;
  readonly product: 'docker' | 'podman';
  readonly version: string;
  /** In Go's spelling, such as "amd64". */
  readonly architecture: string;
  /** Differs from this machine's when the engine runs in a virtual machine. */
  readonly kernel: string;
  /** The user that owns the socket, and so runs the engine. */
  readonly ownerUid: number;
}

export interface Discovery {
  readonly engine: EngineInfo | undefined;
  /** Why sockets that exist, or were named, could not be used. */
  readonly problems: readonly string[];
}

interface VersionReply {
  readonly Version?: string;
  readonly Arch?: string;
  readonly KernelVersion?: string;
  readonly Components?: readonly { Name: string }[];
}

/** Where Docker, Docker Desktop, Colima, OrbStack, Rancher Desktop and Podman listen, the user's own engines first. */
export function usualSockets(environment: NodeJS.ProcessEnv, root = '/'): string[] {
  const under = (folder: string | undefined, ...paths: string[]): string[] =>
    folder ? paths.map((path) => join(folder, path)) : [];
  return [
    ...under(environment.HOME, '.docker/run/docker.sock', '.docker/desktop/docker.sock'),
    ...under(environment.HOME, '.colima/default/docker.sock', '.orbstack/run/docker.sock', '.rd/docker.sock'),
    ...under(environment.XDG_RUNTIME_DIR, 'docker.sock', 'podman/podman.sock'),
    ...under(environment.HOME, '.local/share/containers/podman/machine/podman.sock'),
    ...under(root, 'var/run/docker.sock', 'run/podman/podman.sock'),
  ];
}

/** Asks without dockerode, which is too heavy to load on a machine that may never run a container. */
async function identify(address: string): Promise<EngineInfo> {
  const socket = address.replace(/^unix:\/\//, '');
  if (socket.includes('://')) throw new Error('only a unix socket will do, since pods use local files and ports');
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    const signal = AbortSignal.timeout(PROBE_TIMEOUT_MS);
    get({ socketPath: socket, path: '/version', agent: false, signal }, resolve).on('error', reject);
  });
  const reply = (await json(response).catch(() => undefined)) as VersionReply | undefined;
  if (!reply?.Version) throw new Error('it does not speak the Docker API');
  const product = reply.Components?.some(({ Name }) => Name.includes('Podman')) ? 'podman' : 'docker';
  return {
    socket,
    product,
    version: reply.Version,
    architecture: reply.Arch ?? '',
    kernel: reply.KernelVersion ?? '',
    ownerUid: (await stat(socket)).uid,
  };
}

function explain(address: string, error: unknown): string {
  return `cannot use the container engine at ${address}: ${messageOf(error)}`;
}

/** `setting` is "auto", "off" or a socket, which must then answer. DOCKER_HOST, when set, is the only place tried. */
export async function findEngine(setting: string, environment: NodeJS.ProcessEnv, root = '/'): Promise<Discovery> {
  if (setting === 'off') return { engine: undefined, problems: [] };
  const named = setting === 'auto' ? environment.DOCKER_HOST : setting;
  const problems: string[] = [];
  for (const address of named ? [named] : usualSockets(environment, root)) {
    try {
      return { engine: await identify(address), problems: [] };
    } catch (cause) {
      if (setting !== 'auto') throw new BerthError('FailedPrecondition', explain(address, cause), { cause });
      if (named || errnoOf(cause) !== 'ENOENT') problems.push(explain(address, cause));
    }
  }
  return { engine: undefined, problems };
}
