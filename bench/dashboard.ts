import { create } from '@bufbuild/protobuf';
import type { Page } from 'playwright-core';
import { SessionService } from '../gen/berth/v1/session_service_pb.ts';
import { sleep } from '../libs/basics/async/wait.ts';
import { type BerthClient, connect } from '../libs/client/berth/client.ts';
import { kinds } from '../libs/model/resources/kinds.ts';
import { createClient } from '../libs/transport/rpc/client.ts';
import { launchBrowser, putInRacks } from '../test/support/browser.ts';
import { deployEmbedded } from '../test/support/deployments.ts';
import { type Figure, median, repeat } from './figures.ts';
import { type Rig, withRig } from './rig.ts';

const NODES = Number(process.env.BENCH_DASHBOARD_NODES ?? 5_000);
const NODES_PER_RACK = 40;
const FRAMES = 300;
/** Lets the writes that follow a change to the whole fleet finish before anything is timed. */
const SETTLE_MS = 5_000;

function scaleLoad(client: BerthClient, replicas: number): Promise<unknown> {
  const labels = { app: 'load' };
  const containers = [{ name: 'main', image: 'load', resources: { requests: { cpu: '6', memory: '40Gi' } } }];
  const spec = {
    replicas,
    selector: { matchLabels: labels },
    template: { metadata: { labels }, spec: { containers } },
  };
  return client.apply([create(kinds.Deployment.schema, { metadata: { name: 'load' }, spec })]);
}

/** Runs `action`, a script that may use `frame`, once a frame. Resolves to how long each frame took. */
function timeFrames(page: Page, frames: number, action: string): Promise<number[]> {
  return page.evaluate(`(async () => {
    const painted = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    const times = [];
    await painted();
    for (let frame = 0; frame < ${frames}; frame++) {
      const startMs = performance.now();
      ${action};
      await painted();
      times.push(performance.now() - startMs);
    }
    return times;
  })()`);
}

async function run({ env, home, teardown }: Rig): Promise<Record<string, number>> {
  teardown.add(await deployEmbedded({ env, nodes: 0, simulatedNodes: NODES }));
  const client = await connect({ home });
  teardown.add({ close: async () => client.close() });
  await putInRacks(client, NODES_PER_RACK);
  await scaleLoad(client, Math.round(1.5 * NODES));
  const page = await teardown.add(await launchBrowser()).newPage({ viewport: { width: 1440, height: 900 } });
  await sleep(SETTLE_MS);

  const { url } = await createClient(SessionService, client.channel).createSignInLink({});
  const startMs = performance.now();
  await page.goto(url);
  await page
    .locator('.map a')
    .nth(NODES - 1)
    .waitFor({ state: 'attached', timeout: 120_000 });
  const firstMapMs = performance.now() - startMs;
  await sleep(SETTLE_MS);

  const switches = await timeFrames(
    page,
    10,
    "document.querySelectorAll('main [type=radio]')[(frame + 1) % 2].click()",
  );
  await scaleLoad(client, Math.round(1.6 * NODES));
  const scrolls = await timeFrames(page, FRAMES, 'scrollBy(0, frame % 150 < 75 ? 30 : -30)');
  return {
    'open to a full map': firstMapMs,
    'CPU to memory, until painted': median(switches),
    'scrolling frame, median': median(scrolls),
    'scrolling frame, p99': scrolls.toSorted((a, b) => a - b)[Math.floor(0.99 * FRAMES)] ?? Number.NaN,
    'scrolling frame, longest': Math.max(...scrolls),
  };
}

/** In headless Chromium, which draws without a GPU. The scrolling is timed while pods are being placed. */
export async function* measure(runs: number): AsyncIterable<Figure> {
  const results = await repeat(runs, () => withRig(run));
  for (const name of Object.keys(results[0] ?? {})) {
    yield {
      name: `Dashboard, ${NODES} nodes: ${name}`,
      unit: 'ms',
      samples: results.flatMap((each) => each[name] ?? []),
    };
  }
}
