import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { createLogger } from '../../libs/basics/process/logger.ts';
import { resolveSettings, type Settings, type ValuesOf } from '../../libs/basics/process/settings.ts';
import { createMemoryBus } from '../../libs/transport/bus/memory-bus.ts';
import type { Cache } from '../../libs/transport/manager/term.ts';
import type { ServiceContext } from '../../libs/transport/service/service.ts';
import { connectStore } from '../../libs/transport/store/store.ts';
import { createKeys, serviceTokenOf } from '../../libs/transport/trust/keys.ts';
import * as storage from '../../services/storage/main.ts';

/** Set TEST_LOG=debug to see what the services say. */
export const testLog = createLogger({ level: process.env.TEST_LOG ?? 'silent' });

export const testKeys = createKeys();

/** A folder that is removed when the current test ends. */
export async function temporaryFolder(): Promise<string> {
  const folder = await mkdtemp(join(tmpdir(), 'berth-'));
  onTestFinished(() => rm(folder, { recursive: true, force: true }));
  return folder;
}

/** A service's settings, with some given as they would be on the command line. An agent leaves the machine's network alone. */
export function settingsWith<Table extends Settings>(
  table: Table,
  flags: Partial<Record<keyof Table, string>> = {},
): ValuesOf<Table> {
  return resolveSettings(table, flags, { BERTH_POD_NETWORK: 'off' });
}

/** Follows a cache until the current test ends. */
export async function following<Followed extends Cache>(cache: Followed): Promise<Followed> {
  const stop = new AbortController();
  const running = cache.run(stop.signal);
  onTestFinished(() => {
    stop.abort();
    return running;
  });
  await cache.catchUp();
  return cache;
}

/** Closes something when the current test ends. Things close in the reverse of the order they were given. */
export function closing<Held extends { close(): unknown }>(held: Held): Held {
  onTestFinished(async () => void (await held.close()));
  return held;
}

export async function createTestContext(overrides: Partial<ServiceContext> = {}): Promise<ServiceContext> {
  return {
    bus: overrides.bus ?? closing(createMemoryBus({ log: testLog })),
    home: overrides.home ?? (await temporaryFolder()),
    log: testLog,
    host: '127.0.0.1',
    keys: await testKeys,
    serviceToken: serviceTokenOf(await testKeys),
    leaseTtlMs: 5_000,
    seat: '',
    ...overrides,
  };
}

/**
 * The real storage service, on LMDB and an in-process bus, until the current test ends. Call it inside a test, then
 * start the service under test: `closing(await start(context, settingsWith(settings)))`.
 */
export async function startTestServices(overrides: Partial<ServiceContext> = {}) {
  const context = await createTestContext(overrides);
  await closing(await storage.start(context, { store: '' })).ready();
  return { context, bus: context.bus, store: closing(connectStore(context)) };
}
