import type { Browser, Locator, Page } from 'playwright-core';
import { expect, onTestFinished } from 'vitest';

const PATIENCE_MS = 30_000;

/** The text as a user reads it, with each run of white space as one space. */
export function shown(locator: Locator) {
  return expect.poll(async () => (await locator.allInnerTexts()).join(' ').replace(/\s+/g, ' '));
}

export const region = (page: Page, name: string): Locator => page.getByRole('region', { name, exact: true });

export const row = (page: Page, text: string): Locator => page.getByRole('row').filter({ hasText: text });

export function visit(page: Page, path: string): Promise<unknown> {
  return page.goto(new URL(`#/${path}`, page.url()).href);
}

/** A tab in a fresh profile. `faults` gathers what it throws, what its policy blocks, and what it asks of others. */
export async function openTab(browser: Browser, url: string): Promise<{ page: Page; faults: string[] }> {
  const page = await browser.newPage({ ignoreHTTPSErrors: true, reducedMotion: 'reduce' });
  const faults: string[] = [];
  page.setDefaultTimeout(PATIENCE_MS);
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('console', (line) => /Content.Security.Policy|Trusted/i.test(line.text()) && faults.push(line.text()));
  page.on('request', (request) => new URL(request.url()).origin === new URL(url).origin || faults.push(request.url()));
  await page.goto(url);
  return { page, faults };
}

/** For one test, which fails if the tab has a fault. */
export async function useTab(browser: Browser, url: string): Promise<Page> {
  const { page, faults } = await openTab(browser, url);
  onTestFinished(async () => {
    await page.context().close();
    expect(faults).toEqual([]);
  });
  return page;
}
