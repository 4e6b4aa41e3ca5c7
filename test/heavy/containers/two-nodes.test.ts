import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { request } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { homeFiles } from '../../../libs/basics/process/home.ts';
import { connect } from '../../../libs/client/berth/client.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { environmentFor, runBerth } from '../../support/cluster.ts';
import { BERTH } from '../../support/deployments.ts';
import { underLoad } from '../../support/load.ts';
import { startProcess } from '../../support/processes.ts';
import { projectRoot } from '../../support/programs.ts';
import { startServer } from '../../support/servers.ts';
import { closing, temporaryFolder } from '../../support/services.ts';
import { berth } from './cluster.fixture.ts';
import { startEngine } from './engine.ts';
import { notIsolated, run } from './isolation.ts';

const CONTROL = '10.77.0.1';
const NODES = { back: '10.77.0.11', front: '10.77.0.12' };
const NATS_PORT = 4222;

const ip = (...lines: string[]) => run(['sh', '-ec', lines.map((line) => `ip ${line}`).join('\n')]);

async function launch(enter: string[], env: NodeJS.ProcessEnv, host: string, ...args: string[]) {
  const shared = ['--nats', `nats://${CONTROL}:${NATS_PORT}`, '--host', host, '--insecure'];
  const [program, ...rest] = [...enter, process.execPath, BERTH, ...args, ...shared];
  const started = startProcess(program, rest, env);
  onTestFinished(async () => void (await started.stop('SIGKILL')));
  await started.waitFor(/ is ready/);
  return started;
}

/** A machine: a network namespace on the bridge, with an engine, an agent and a router of its own. */
async function startNode(name: keyof typeof NODES, credentials: Record<string, string>) {
  await ip(
    `netns add ${name}`,
    `link add ${name} master lan up type veth peer name eth0 netns ${name}`,
    `-n ${name} address add ${NODES[name]}/24 dev eth0`,
    `-n ${name} link set eth0 up`,
    `-n ${name} link set lo up`,
  );
  const enter = ['nsenter', `--net=/run/netns/${name}`];
  const engine = closing(await startEngine(enter));
  const env = environmentFor(await temporaryFolder(), { ...credentials, BERTH_CONTAINER_ENGINE: engine.socket });
  await Promise.all([
    engine.makeImage('docker.io/library/redis:7-alpine', { 'redis-server': '/usr/bin/redis-check-rdb' }),
    engine.makeImage('docker.io/library/node:20-alpine', { node: process.execPath }),
    launch(enter, env, NODES[name], 'serve', 'agent', '--node-name', name),
    launch(enter, env, NODES[name], 'serve', 'router'),
  ]);
}

async function startFleet() {
  await ip('link add lan up type bridge', `address add ${CONTROL}/24 dev lan`);
  const nats = closing(await startServer('nats', { port: NATS_PORT, args: ['--addr', CONTROL] }));
  const home = await temporaryFolder();
  const env = environmentFor(home);
  const control = await launch([], env, CONTROL, 'up', '--nodes', '0', '--port', '0');
  const read = async (file: string) => (await readFile(file, 'utf8')).trim();
  const credentials = {
    BERTH_ADDRESS: await read(homeFiles.address(home)),
    BERTH_TOKEN: await read(homeFiles.adminToken(home)),
    BERTH_CA: homeFiles.authority(home),
  };
  await Promise.all([startNode('back', credentials), startNode('front', credentials)]);
  return { nats, control, client: closing(await connect({ home })), berth: (...args: string[]) => runBerth(env, args) };
}

async function send(router: string, body?: string): Promise<void> {
  const options = { host: router, port: 7401, method: body ? 'POST' : 'GET', headers: { host: 'guestbook.localhost' } };
  const [response] = await once(request(options).end(body), 'response');
  const answer = await text(response);
  if (response.statusCode !== 200) throw new Error(answer);
}

/** Sends 100 requests a second, every other one a write, until `work` ends. Returns what was written and what failed. */
async function writingDuring(router: string, work: () => Promise<unknown>) {
  const [written, failures] = [[], []];
  await underLoad((index) => {
    const body = index % 2 === 0 ? undefined : String(index);
    return send(router, body).then(
      () => body && written.push(body),
      (error) => failures.push(error.message),
    );
  }, work);
  return { written, failures };
}

test.skipIf(notIsolated)(
  'the guestbook runs with its tiers on two nodes, and loses no request on the way',
  async () => {
    const fleet = await startFleet();
    const nodesOf = async (tier: string) =>
      (await fleet.client.list(kinds.Pod, { labelSelector: `tier=${tier}` })).map(({ spec }) => spec.nodeName);
    await berth(fleet, 'node', 'cordon', 'front');
    await berth(fleet, 'apply', '-f', join(projectRoot, 'examples', 'guestbook.yaml'), '--wait');
    const portsOf = async (name: string) =>
      JSON.parse(await berth(fleet, 'get', 'service', name, '-o', 'json')).spec.ports[0];
    const { nodePort } = await portsOf('guestbook');
    const [viaBack, viaFront] = [NODES.back, NODES.front].map((address) => `http://${address}:${nodePort}`);
    await expect.poll(async () => (await fetch(viaFront, { method: 'POST', body: 'hello' })).status).toBe(200);

    await berth(fleet, 'node', 'uncordon', 'front');
    await berth(fleet, 'node', 'cordon', 'back');
    const { written, failures } = await writingDuring(NODES.back, async () => {
      await berth(fleet, 'rollout', 'restart', 'deployment/frontend');
      await expect.poll(() => nodesOf('frontend'), { timeout: 120_000, interval: 500 }).toEqual(['front', 'front']);
    });
    expect(await nodesOf('backend')).toEqual(['back']);
    expect(failures).toEqual([]);
    expect(written.length).toBeGreaterThan(50);
    const book = async (url: string) => (await (await fetch(url)).text()).trim().split('\n').sort();
    expect(await book(viaFront)).toEqual(['hello', ...written].sort());

    // Redis's Service is not a NodePort, so a router offers it to nobody but its own machine.
    await expect(fetch(`http://${NODES.back}:${(await portsOf('redis')).routerPort}`)).rejects.toMatchObject({
      cause: { code: 'ECONNREFUSED' },
    });

    await Promise.all([fleet.control.stop('SIGKILL'), fleet.nats.close()]);
    expect(await book(viaBack)).toContain('hello');
  },
);
