import { copyFile } from 'node:fs/promises';
import { get } from 'node:http';
import { json } from 'node:stream/consumers';
import { DockerComposeEnvironment, Wait } from 'testcontainers';
import { createScope, sleep } from '../../../libs/basics/async/wait.ts';
import { findOnPath, projectRoot } from '../../support/programs.ts';
import type { Engine } from '../containers/engine.ts';
import { run } from '../containers/isolation.ts';
import { AS_MEMBER, openCheckout } from '../containers/operators.ts';
import type { Podman } from '../containers/podman.ts';
import { IMAGES } from './images.ts';

const CHECK_PERIOD_MS = 400;
const VARIABLES = { BERTH_IMAGE: IMAGES.berth, NATS_IMAGE: IMAGES.nats, ETCD_IMAGE: IMAGES.etcd };

export interface Compose {
  down(options: { timeout?: number; removeVolumes?: boolean }): Promise<unknown>;
}

function ask<Answer>({ socket }: Podman, path: string): Promise<Answer> {
  return new Promise((resolve, reject) => {
    get({ socketPath: socket, path: `/v4.0.0/libpod${path}` }, (response) =>
      resolve(json(response) as Promise<Answer>),
    ).on('error', reject);
  });
}

/**
 * Netavark 1.4 lets its bridge change MAC address as containers come and go. Those that have learnt the old one then lose
 * DNS for up to a minute, which is longer than a service has to become healthy.
 */
async function pinBridgeAddress(podman: Podman): Promise<void> {
  const bridge = await podman.cli('network', 'inspect', '--format={{.NetworkInterface}}', 'berth_default');
  await run(['ip', 'link', 'set', bridge, 'address', '02:00:00:00:00:01']);
}

/** Podman leaves the timing of health checks to systemd, which does not run here. */
async function runHealthChecks(podman: Podman, signal: AbortSignal): Promise<void> {
  const filters = encodeURIComponent(JSON.stringify({ health: ['starting', 'unhealthy'], status: ['running'] }));
  let pinned: Promise<void> | undefined;
  while (!signal.aborted) {
    for (const { Id } of await ask<{ Id: string }[]>(podman, `/containers/json?filters=${filters}`)) {
      // The bridge comes with the first container, and none that needs DNS starts until that one is healthy.
      pinned ??= pinBridgeAddress(podman);
      await pinned;
      await ask(podman, `/containers/${Id}/healthcheck`);
    }
    await sleep(CHECK_PERIOD_MS, signal);
  }
}

/** `docker compose up --wait` on the project's own file. */
export async function composeOnPodman(podman: Podman): Promise<Compose> {
  const starting = createScope();
  const checking = runHealthChecks(podman, starting.signal);
  try {
    return await new DockerComposeEnvironment(projectRoot, 'docker-compose.yml')
      .withProjectName('berth')
      .withEnvironment(VARIABLES)
      .withClientOptions({
        executable: { executablePath: 'docker-compose', standalone: true },
        commandOptions: ['--wait'],
      })
      .withDefaultWaitStrategy(Wait.forHealthCheck())
      .withAutoCleanup(false)
      .up();
  } finally {
    starting.abort();
    await checking;
  }
}

/** The same as a member of the docker group. Testcontainers stays with the first engine that it has met. */
export async function composeOnDocker({ socket }: Engine): Promise<Compose> {
  const program = '/run/docker-compose';
  await copyFile(findOnPath('docker-compose'), program);
  const command = [...AS_MEMBER, 'env', '-C', await openCheckout(), program];
  const env = { ...VARIABLES, PATH: process.env.PATH, HOME: '/run', DOCKER_HOST: `unix://${socket}` };
  await run([...command, 'up', '--wait'], env);
  return {
    down: ({ timeout = 10_000, removeVolumes = true }) =>
      run([...command, 'down', `--timeout=${timeout / 1000}`, `--volumes=${removeVolumes}`], env),
  };
}
