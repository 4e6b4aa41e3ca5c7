import { execFileSync } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished } from 'vitest';
import { homeFiles } from '../../libs/basics/process/home.ts';
import { silentLogger } from '../../libs/basics/process/logger.ts';
import { connect } from '../../libs/client/berth/client.ts';
import { parseObjects } from '../../libs/decisions/manifest/read.ts';
import { createOfferCache } from '../../libs/model/nodes/offer-cache.ts';
import { isReady } from '../../libs/model/pods/pod-record.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import type { Bus } from '../../libs/transport/bus/bus.ts';
import { LOCAL_CLUSTER } from '../../libs/transport/bus/subjects.ts';
import { closing, following, settingsWith, startTestServices } from '../../test/support/services.ts';
import * as api from '../api/main.ts';
import { settings as apiSettings } from '../api/settings.ts';
import * as podSource from '../pod-source/main.ts';
import { settings as podSourceSettings } from '../pod-source/settings.ts';
import * as scheduler from '../scheduler-offer/main.ts';
import { settings as schedulerSettings } from '../scheduler-offer/settings.ts';
import { start } from './main.ts';
import { stopLeftoverPods } from './node/leftovers.ts';
import type { AgentContext } from './protocol/join.ts';
import { inspectHost } from './runtimes/process/host.ts';
import { settings } from './settings.ts';

export type Flags = Partial<Record<keyof typeof settings, string>>;

/** Everything that a machine without root, /proc or GNU tools lacks. */
export const BARE: Flags = { withoutHostFeature: 'cgroups,proc,mounts,setpriv,env-split' };
/** What this machine has, for the tests that need it. */
export const host = await inspectHost({ folder: tmpdir(), host: '127.0.0.1', log: silentLogger, logFileBytes: 0 });
export const FOREVER = 'exec sleep 600';

export const sh = (script: string, more: object = {}) => ({ name: 'main', command: ['sh', '-c', script], ...more });
export const node = (script: string, more: object = {}) => ({
  name: 'main',
  command: [process.execPath, '-e', script],
  ...more,
});

export function pod(name: string, container: object | object[], spec: object = {}) {
  return { apiVersion: 'v1', kind: 'Pod', metadata: { name }, spec: { containers: [container].flat(), ...spec } };
}

export const object = (kind: string, name: string, fields: object) => ({
  apiVersion: 'v1',
  kind,
  metadata: { name },
  ...fields,
});

export function isAlive(pid: number): boolean {
  try {
    return !execFileSync('ps', ['-o', 'stat=', '-p', String(pid)])
      .toString()
      .trim()
      .startsWith('Z');
  } catch {
    return false;
  }
}

/** The real services that an agent talks to. */
export async function startControlPlane() {
  const { context } = await startTestServices();
  const apiService = closing(await api.start(context, settingsWith(apiSettings, { port: '0' })));
  const others = [
    closing(await podSource.start(context, settingsWith(podSourceSettings))),
    closing(await scheduler.start(context, settingsWith(schedulerSettings))),
  ];
  await Promise.all([apiService, ...others].map((service) => service.ready()));
  const joinToken = (await readFile(homeFiles.adminToken(context.home), 'utf8')).trim();
  const client = closing(await connect({ home: context.home }));
  const { offers } = await following(createOfferCache({ bus: context.bus, cluster: LOCAL_CLUSTER }));
  const get = (name: string) => client.get(kinds.Pod, name, 'default');
  const status = async (name: string) => (await get(name))?.status;
  const container = async (name: string) => (await status(name))?.containerStatuses[0];
  return {
    context: { ...context, apiAddress: apiService.address, joinToken } satisfies AgentContext,
    client,
    get,
    status,
    container,
    apply: (...items: object[]) =>
      client.apply(parseObjects(JSON.stringify({ apiVersion: 'v1', kind: 'List', items }))),
    /** Resolves to the first container's status once the pod is ready. */
    async ready(name: string) {
      await expect.poll(async () => isReady(await status(name)) || status(name)).toBe(true);
      return (await container(name)) ?? expect.unreachable();
    },
    async offerOf(name: string) {
      await expect.poll(() => offers.has(name)).toBe(true);
      return offers.get(name) ?? expect.unreachable();
    },
    async ended(name: string) {
      await expect.poll(async () => (await status(name))?.phase).toMatch(/Succeeded|Failed/);
      return (await status(name)) ?? expect.unreachable();
    },
    async remove(name: string, gracePeriodSeconds?: number) {
      await client.delete(kinds.Pod, name, { namespace: 'default', gracePeriodSeconds });
      await expect.poll(() => get(name)).toBeUndefined();
    },
  };
}

/** A real agent, "n1", on a real control plane. Its pods are stopped when the test ends. */
export async function startNode(flags: Flags = {}, wrapBus = (bus: Bus) => bus) {
  const plane = await startControlPlane();
  const { home, log } = plane.context;
  const launch = (overrides: Partial<AgentContext> = {}, more: Flags = {}) =>
    start(
      { ...plane.context, bus: wrapBus(plane.context.bus), ...overrides },
      settingsWith(settings, {
        nodeName: 'n1',
        heartbeat: '100ms',
        stopDelay: '0',
        containerEngine: 'off',
        ...flags,
        ...more,
      }),
    );
  let agent = await launch();
  onTestFinished(async () => {
    await agent.close();
    await stopLeftoverPods(home, log);
  });
  await agent.ready();

  const local = (name: string) =>
    agent.local.pods.find('default', name) ?? expect.unreachable(`${name} is not on the node`);
  const instance = (name: string) =>
    local(name).container('main')?.instance ?? expect.unreachable(`${name} is not running`);
  return {
    ...plane,
    folder: join(home, 'agent', 'n1'),
    agent: () => agent,
    local,
    instance,
    /** A file in the pod's working directory, or "" while there is none. */
    file: async (name: string, path: string) =>
      readFile(join(local(name).folder, 'work', path), 'utf8').catch(() => ''),
    async logs(
      name: string,
      { container = 'main', previous = false, tailLines = undefined as number | undefined } = {},
    ) {
      const found = agent.local.pods.find('default', name)?.container(container);
      const run = previous ? found?.previousRun : found?.run;
      const chunks: Uint8Array[] = [];
      const signal = new AbortController().signal;
      for await (const chunk of (run && found?.runtime?.logs(run, { tailLines, signal })) ?? []) chunks.push(chunk);
      return Buffer.concat(chunks).toString();
    },
    read: (path: string) => readFile(path, 'utf8').catch(() => ''),
    async exec(name: string, command: string[], input = '') {
      const session = await instance(name).exec(command, { stdin: true, signal: new AbortController().signal });
      session.stdin?.end(input);
      const [stdout, stderr] = await Promise.all([session.stdout, session.stderr].map(text));
      return { code: await session.exitCode, stdout, stderr };
    },
    /** A new agent in the same folder, after closing the last if it is still open. */
    async restart(overrides: Partial<AgentContext> = {}, more: Flags = {}) {
      await agent.close();
      agent = await launch(overrides, more);
    },
  };
}
