import { get } from 'node:http';
import { text } from 'node:stream/consumers';
import { expect } from 'vitest';
import { runBerth } from '../../support/cluster.ts';
import { SHOP } from '../../support/shop.ts';

/** This machine's CLI. It must succeed, and resolves to its output. */
export type Cli = (args: string[], input?: string) => Promise<string>;

export function cliWith(env: NodeJS.ProcessEnv): Cli {
  return async (args, input) => {
    const { code, stdout, stderr } = await runBerth(env, args, input);
    expect(code, stderr).toBe(0);
    return stdout;
  };
}

export async function listed(berth: Cli, ...args: string[]) {
  return JSON.parse(await berth(['get', ...args, '-o', 'json'])).items;
}

/** Resolves once three replicas have answered through the router at `host`. */
export async function expectShopAt(host: string): Promise<void> {
  const replicas = new Set<string>();
  const ask = () =>
    new Promise<string>((resolve, reject) => {
      const request = { host, port: 7401, headers: { host: 'web.localhost:7401' }, agent: false };
      get(request, (response) => resolve(text(response))).on('error', reject);
    });
  const meetAnother = async () => {
    const replica = /^Welcome to the shop, from (\S+)/.exec(await ask())?.[1];
    return (replica ? replicas.add(replica) : replicas).size;
  };
  await expect.poll(meetAnother).toBe(3);
}

export async function deployShop(berth: Cli, nodes: string[]): Promise<void> {
  const readyNodes = async () => (await berth(['get', 'nodes'])).match(/^\S+(?= +Ready )/gm);
  await expect.poll(readyNodes).toEqual(nodes);
  await berth(['apply', '-f', SHOP, '--wait', '--timeout', '60s']);
  const pods = await listed(berth, 'pods', '-l', 'app=web');
  expect(new Set(pods.map((pod) => pod.spec.nodeName))).toEqual(new Set(nodes));
}
