import { get } from 'node:http';
import { json } from 'node:stream/consumers';
import { DockerComposeEnvironment, type StartedDockerComposeEnvironment, Wait } from 'testcontainers';
import { createScope, sleep } from '../../../libs/async/wait.ts';
import { projectRoot } from '../../support/programs.ts';
import type { Podman } from '../containers/podman.ts';
import { IMAGES } from './images.ts';

const CHECK_PERIOD_MS = 400;

function ask<Answer>({ socket }: Podman, path: string): Promise<Answer> {
  return new Promise((resolve, reject) => {
    get({ socketPath: socket, path: `/v4.0.0/libpod${path}` }, (response) =>
      resolve(json(response) as Promise<Answer>),
    ).on('error', reject);
  });
}

/** Podman leaves the timing of health checks to systemd, which does not run here. */
async function runHealthChecks(podman: Podman, signal: AbortSignal): Promise<void> {
  const filters = encodeURIComponent(JSON.stringify({ health: ['starting', 'unhealthy'], status: ['running'] }));
  while (!signal.aborted) {
    for (const { Id } of await ask<{ Id: string }[]>(podman, `/containers/json?filters=${filters}`)) {
      await ask(podman, `/containers/${Id}/healthcheck`);
    }
    await sleep(CHECK_PERIOD_MS, signal);
  }
}

/** `docker compose up --wait` on the project's own file. */
export async function composeUp(podman: Podman): Promise<StartedDockerComposeEnvironment> {
  const starting = createScope();
  const checking = runHealthChecks(podman, starting.signal);
  try {
    return await new DockerComposeEnvironment(projectRoot, 'docker-compose.yml')
      .withProjectName('berth')
      .withEnvironment({ BERTH_IMAGE: IMAGES.berth, NATS_IMAGE: IMAGES.nats, ETCD_IMAGE: IMAGES.etcd })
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
