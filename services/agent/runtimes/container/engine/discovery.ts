import { realpath, stat } from 'node:fs/promises';
import { get, type IncomingMessage } from 'node:http';
import { release } from 'node:os';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { BerthError, errnoOf, messageOf } from '../../../../../libs/basics/errors/berth-error.ts';

const PROBE_TIMEOUT_MS = 15_000;

export interface EngineInfo {
  readonly socket: string;
  readonly product: 'docker' | 'podman';
  readonly version: string;
  /** In Go's spelling, such as "amd64". */
  readonly architecture: string;
  /** False when the engine runs in a virtual machine. */
  readonly sharesKernel: boolean;
  /** Whether a container can be lent this machine's system folders, and run the programs in them. */
  readonly runsHostPrograms: boolean;
  /** Whether containers go on while the engine restarts. */
  readonly liveRestore: boolean;
  /** The user that owns the socket, and so runs the engine. */
  readonly ownerUid: number;
}

export interface EngineDiscovery {
  readonly engine: EngineInfo | undefined;
  /** Why sockets that exist, or were named, could not be used. */
  readonly problems: readonly string[];
}

interface VersionReply {
  readonly Version?: string;
  readonly Arch?: string;
  readonly KernelVersion?: string;
}

interface InfoReply {
  readonly OperatingSystem?: string;
  readonly LiveRestoreEnabled?: boolean;
}

/** On WSL 2 these run in a distribution of their own: on this kernel, but with other processes and another network. */
const DESKTOP_SYSTEM = /^(Docker|Rancher) Desktop/;
const PODMAN_MACHINE_SOCKET = /podman[-/]machine/;

/** Where Docker, Docker Desktop, Colima, OrbStack, Rancher Desktop and Podman listen, the user's own engines first. */
function usualSockets(environment: NodeJS.ProcessEnv, root: string): string[] {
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

/** Does without dockerode, which is too heavy to load on a machine that may never run a container. */
function request(socketPath: string, path: string): Promise<IncomingMessage> {
  return new Promise((resolve, reject) => {
    const call = get({ socketPath, path, agent: false, timeout: PROBE_TIMEOUT_MS }, resolve).on('error', reject);
    call.on('timeout', () => call.destroy(new Error(`no answer within ${PROBE_TIMEOUT_MS / 1000} s`)));
  });
}

async function identify(address: string): Promise<EngineInfo> {
  const socket = address.replace(/^unix:\/\//, '');
  if (socket.includes('://')) throw new Error('only a unix socket will do, since pods use local files and ports');
  const ownerUid = (await stat(socket)).uid;
  // Podman takes about a second over /version, and says enough in its answer to a ping.
  const podman = (await request(socket, '/_ping')).resume().headers['libpod-api-version'];
  if (podman) {
    const architecture = process.arch === 'x64' ? 'amd64' : process.arch;
    const sharesKernel = process.platform === 'linux' && !PODMAN_MACHINE_SOCKET.test(await realpath(socket));
    const traits = { architecture, sharesKernel, runsHostPrograms: sharesKernel, liveRestore: true };
    return { socket, ownerUid, product: 'podman', version: String(podman), ...traits };
  }
  const read = async <Reply>(path: string): Promise<Reply | undefined> =>
    (await json(await request(socket, path)).catch(() => undefined)) as Reply | undefined;
  const [version, info] = await Promise.all([read<VersionReply>('/version'), read<InfoReply>('/info')]);
  if (!version?.Version) throw new Error('it does not speak the Docker API');
  const sameKernel = process.platform === 'linux' && version.KernelVersion === release();
  return {
    socket,
    ownerUid,
    product: 'docker',
    version: version.Version,
    architecture: version.Arch ?? '',
    sharesKernel: sameKernel && !DESKTOP_SYSTEM.test(info?.OperatingSystem ?? ''),
    runsHostPrograms: sameKernel,
    liveRestore: info?.LiveRestoreEnabled ?? false,
  };
}

/** `setting` is "auto", "off" or a socket, which must then answer. DOCKER_HOST, when set, is the only place tried. */
export async function findEngine(
  setting: string,
  environment: NodeJS.ProcessEnv,
  root = '/',
): Promise<EngineDiscovery> {
  if (setting === 'off') return { engine: undefined, problems: [] };
  const named = setting === 'auto' ? environment.DOCKER_HOST : setting;
  const problems: string[] = [];
  for (const address of named ? [named] : usualSockets(environment, root)) {
    try {
      return { engine: await identify(address), problems: [] };
    } catch (cause) {
      const problem = `cannot use the container engine at ${address}: ${messageOf(cause)}`;
      if (setting !== 'auto') throw new BerthError('FailedPrecondition', problem, { cause });
      if (named || errnoOf(cause) !== 'ENOENT') problems.push(problem);
    }
  }
  return { engine: undefined, problems };
}
