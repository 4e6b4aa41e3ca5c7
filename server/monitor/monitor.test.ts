import { createServer } from 'node:http';
import { expect, test } from 'vitest';
import { createDeferred } from '../../libs/basics/async/wait.ts';
import { listening } from '../../services/router/router.fixture.ts';
import { freePort } from '../../test/support/ports.ts';
import { closing, settingsWith, testLog } from '../../test/support/services.ts';
import { createEndpoints } from './endpoints.ts';
import { monitorSettings, startMonitor } from './monitor.ts';

async function read(port: number, path: string, token = '') {
  const response = await fetch(`http://127.0.0.1:${port}${path}`, { headers: { authorization: `Bearer ${token}` } });
  return `${response.status} ${await response.text()}`;
}

async function monitored(name: string, flags = {}) {
  const port = await freePort();
  const values = settingsWith(monitorSettings, { monitorPort: `${port}`, ...flags });
  const monitor = closing(await startMonitor({ ...values, host: '127.0.0.1' }, testLog));
  const state = { leading: true, standby: false, problems: [] as string[], connected: true };
  const finished = createDeferred();
  monitor.watchBus({ isConnected: () => state.connected });
  monitor.watch(name, {
    ready: async () => {},
    health: () => state,
    drain: () => finished.promise,
    close: async () => {},
  });
  return { monitor, state, finished, get: (path: string, token?: string) => read(port, path, token) };
}

test('a leader or a standby is ready, and a replica that is cut off is alive but not ready', async () => {
  const { monitor, state, get } = await monitored('controller');
  expect(await get('/readyz')).toBe('503 starting\n');
  monitor.started();
  expect(await get('/readyz')).toBe('200 ready\ncontroller: at work\n');
  Object.assign(state, { leading: false, standby: true });
  expect(await get('/readyz')).toBe('200 ready\ncontroller: on standby\n');
  Object.assign(state, { standby: false, problems: ['no answer\nabout the lease'] });
  expect(await get('/readyz')).toMatch(/^503 .*no answer about the lease/s);
  Object.assign(state, { leading: true, problems: [], connected: false });
  expect(await get('/readyz')).toMatch(/^503 .*NATS is unreachable/s);
  expect(await get('/healthz')).toBe('200 alive\nNATS is unreachable\n');
});

test('a drain goes unready first, and waits for work under way only until its timeout', async () => {
  const { monitor, get } = await monitored('api', { drainTimeout: '100ms' });
  monitor.started();
  const drained = monitor.drain();
  expect(await get('/readyz')).toBe('503 draining\n');
  await drained;
});

test('with a token set, problems and metrics need it, and probes do not', async () => {
  const { monitor, state, get } = await monitored('router', { monitorToken: 'sesame' });
  monitor.started();
  state.problems = ['Service shop/db: its port is busy'];
  expect([await get('/healthz'), await get('/readyz', 'wrong')]).toEqual(['200 alive\n', '200 ready\n']);
  expect(await get('/metrics', 'wrong')).toMatch(/^401 /);
  expect(await get('/readyz', 'sesame')).toContain('shop/db');
  expect(await get('/metrics', 'sesame')).toContain('berth_service_problems{service="router"} 1');
});

test('without a token, a caller from another machine learns only the state', async () => {
  const readiness = async () => ({ state: 'not ready', details: ['shop/db'] }) as const;
  const endpoints = createEndpoints({ token: '', log: testLog, problems: () => ['shop/db'], readiness });
  const server = createServer(endpoints).on('connection', (socket) => {
    Object.defineProperty(socket, 'remoteAddress', { value: '192.0.2.7' });
  });
  const { port } = await listening(server);
  expect([await read(port, '/healthz'), await read(port, '/readyz')]).toEqual(['200 alive\n', '503 not ready\n']);
  expect(await read(port, '/metrics')).toMatch(/^401 /);
});
