import { create } from '@bufbuild/protobuf';
import type { Browser } from 'playwright-core';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { launchBrowser } from '../../support/browser.ts';
import { useCluster } from '../../support/cluster.ts';
import { shown, useTab } from './browser.fixture.ts';

const cluster = useCluster({ nodes: 0, simulatedNodes: 5_000, env: { BERTH_TLS: 'true' } });
let browser: Browser;
beforeAll(async () => {
  browser = await launchBrowser();
});
afterAll(() => browser?.close());

test('5,000 nodes are all drawn, over TLS, and a change to one of them shows', async () => {
  const link = (await cluster().berth('dashboard', '--print')).stdout.trim();
  expect(link).toMatch(/^https:/);
  const page = await useTab(browser, link);
  await expect.poll(() => page.locator('.map a').count()).toBe(5_000);
  await shown(page.locator('.figure')).toContain('0 of 160,000 cores');

  const metadata = { name: 'sim-4321', labels: { rack: 'spare' } };
  await cluster().client.apply([create(kinds.Node.schema, { metadata, spec: { unschedulable: true } })]);
  await page.locator('[aria-label=spare] a').focus();
  await shown(page.locator('.tip')).toContain('sim-4321 Cordoned');
  await page.keyboard.press('End');
  await shown(page.locator('.tip')).toContain('sim-5000 Ready');
});
