import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { serverSaying, startCheckout } from '../../support/apps.ts';
import { startCluster } from '../../support/cluster.ts';
import { expectRun } from '../../support/outcomes.ts';
import { notIsolated, type Podman, startPodman } from '../containers/podman.ts';

const [BASE, NODE] = ['localhost/base:1', 'localhost/node:1'];
const SERVE = 'trap exit TERM; httpd -f -p $PORT -h /etc & wait';

describe.skipIf(notIsolated)('with a container engine', () => {
  let podman: Podman;
  beforeAll(async () => {
    podman = await startPodman();
    await podman.makeImage(BASE, {}, [`CMD ["sh", "-c", "${SERVE}"]`]);
    await podman.makeImage(NODE, { node: process.execPath });
  });
  afterAll(() => podman?.close());

  async function start(env = {}) {
    const cluster = await startCluster({ env: { BERTH_CONTAINER_ENGINE: podman.socket, ...env } });
    onTestFinished(cluster.close);
    const here = await startCheckout(cluster);
    await expectRun(here.berth('app', 'create', 'box'), 0);
    return { here, get: async (path = '/') => (await cluster.fetch('box-default.localhost', path)).body };
  }

  test('a Dockerfile is built and run, and so is a ready image', async () => {
    const { here, get } = await start();
    await expectRun(
      here.push({ Dockerfile: `FROM ${BASE}\nRUN echo broken; exit 9` }),
      1,
      'broken',
      'the Dockerfile failed',
    );
    await expectRun(
      here.push({ Dockerfile: `FROM ${BASE}\nCOPY index.html /etc/`, 'index.html': 'built' }),
      0,
      'Deployed v2',
    );
    expect(await get()).toBe('built');
    await expectRun(here.berth('app', 'deploy', '--image', BASE), 0, 'Deployed v3');
    expect([await get('/passwd'), await get()]).toEqual([
      expect.stringContaining('root:'),
      expect.stringContaining('404'),
    ]);
  });

  test('slugs are built and run in the configured images', async () => {
    const { here, get } = await start({ BERTH_BUILDER_IMAGE: NODE, BERTH_RUNNER_IMAGE: NODE });
    await expectRun(here.push({ Procfile: 'web: node web.js', 'web.js': serverSaying('boxed') }), 0, 'Deployed v1');
    expect(JSON.parse(await get())).toMatchObject({ text: 'boxed', pid: 1, env: { PORT: '5000', HOME: '/app' } });
  });
});
