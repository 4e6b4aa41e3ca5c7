import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, rm, symlink, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { sleep } from '../../../libs/basics/async/wait.ts';
import { startProcess } from '../../support/processes.ts';
import { run } from './isolation.ts';
import { imageMaker } from './make-image.ts';

/** Test files run side by side, so each one's engine has a bridge and a subnet of its own. */
const WORKER = Number(process.env.VITEST_POOL_ID);
const NETWORK = {
  name: `worker${WORKER}`,
  id: String(WORKER).padStart(64, '0'),
  driver: 'bridge',
  network_interface: `worker${WORKER}`,
  subnets: [{ subnet: `10.99.${WORKER}.0/24`, gateway: `10.99.${WORKER}.1` }],
  ipam_options: { driver: 'host-local' },
};

/**
 * Netavark 1.4 lets its bridge change MAC address as containers come and go, which cuts the others off. This bridge has
 * a fixed one, and a port that keeps netavark from removing it.
 */
const MAKE_BRIDGE = `
name=${NETWORK.network_interface}
ip link show $name >/dev/null 2>&1 && exit
ip link add $name up address 02:00:00:00:00:01 type bridge
ip address add ${NETWORK.subnets[0].gateway}/24 dev $name
ip link add $name-a master $name type veth peer name $name-b`;

const CONFIGURATION = (folder: string) => `
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[network]
network_backend = "netavark"
default_network = "${NETWORK.name}"
network_config_dir = "${folder}/networks"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
tmp_dir = "${folder}/tmp"
`;

/**
 * Podman follows each container and `exec` with a process that cleans up, as much as five minutes later. One that ran
 * while the storage was being removed would make its folders again.
 */
async function endCleanups(storage: string): Promise<void> {
  const find = () => run(['pgrep', '--full', storage]).catch(() => '');
  for (let found = await find(); found; found = await find()) {
    await run(['sh', '-c', 'kill -KILL "$@" || true', 'sh', ...found.split('\n')]);
  }
}

export type Podman = Awaited<ReturnType<typeof startPodman>>;

/** Podman's Docker API, with storage of its own. `enter` is a command that runs it in a network namespace. */
export async function startPodman(enter: readonly string[] = []) {
  const folder = await mkdtemp(join(tmpdir(), 'podman-'));
  // Overlays work on any tmpfs, but not on every /tmp; and nothing here needs to reach a disk.
  await run(['mount', '-t', 'tmpfs', 'tmpfs', folder]);
  await mkdir(join(folder, 'networks'));
  await writeFile(join(folder, 'networks', `${NETWORK.name}.json`), JSON.stringify(NETWORK));
  // The engines share one firewall, whose chains netavark looks for and then makes, so they must share its lock too.
  await symlink('/run/netavark.lock', join(folder, 'networks', 'netavark.lock'));
  await writeFile(join(folder, 'containers.conf'), CONFIGURATION(folder));
  await writeFile(join(folder, 'registries.conf'), '[[registry]]\nlocation = "127.0.0.1:5000"\ninsecure = true\n');
  const env = {
    ...process.env,
    // It leaves what it was asked to load in /var/tmp otherwise.
    TMPDIR: folder,
    CONTAINERS_CONF: join(folder, 'containers.conf'),
    CONTAINERS_REGISTRIES_CONF: join(folder, 'registries.conf'),
  };
  // Podman leaves a file called "oom" in its working folder.
  const command = [
    ...enter,
    'env',
    '-C',
    folder,
    'podman',
    '--storage-driver',
    'overlay',
    '--root',
    join(folder, 'root'),
    '--runroot',
    join(folder, 'run'),
  ];
  const cli = (...args: string[]) => run([...command, ...args], env);
  const socket = join(folder, 'podman.sock');
  await run([...enter, 'sh', '-euc', MAKE_BRIDGE]);
  // Engines that start together race to make the locks they share.
  await run(['flock', '/run/podman-start.lock', ...command, 'ps'], env);

  async function serve() {
    const service = startProcess(
      command[0],
      [...command.slice(1), 'system', 'service', '-t0', `unix://${socket}`],
      env,
    );
    while (!existsSync(socket)) {
      if (service.child.exitCode !== null) throw new Error(`Podman did not start:\n${service.output()}`);
      await sleep(20);
    }
    return service;
  }
  let service = await serve();

  return {
    socket,
    cli,
    /** Both of a container's streams. */
    logs: (name: string) => run(['sh', '-c', '"$@" 2>&1', 'sh', ...command, 'logs', name], env),
    makeImage: imageMaker(folder, cli),
    push: (image: string, target: string, login: string) => cli('push', '--creds', login, image, target),
    /** The engine is away while `meanwhile` runs. Its containers go on. */
    async restart(meanwhile: () => unknown) {
      await service.stop('SIGKILL');
      await rm(socket);
      await meanwhile();
      service = await serve();
    },
    async close() {
      // Sandboxes go second, since the others depend on them.
      const own = await cli('ps', '--all', '--quiet', '--filter', 'label=berth.container');
      if (own) await cli('rm', '--force', '--time', '0', ...own.split('\n'));
      await cli('rm', '--all', '--force', '--time', '0');
      await service.stop('SIGKILL');
      await endCleanups(join(folder, 'root'));
      await run(['umount', '--lazy', folder]);
      await rm(folder, { recursive: true, force: true });
    },
  };
}
