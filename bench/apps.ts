import { cp } from 'node:fs/promises';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { send } from '../libs/basics/net/http-transfer.ts';
import { type Ran, startCheckout } from '../test/support/apps.ts';
import { deployEmbedded } from '../test/support/deployments.ts';
import { projectRoot } from '../test/support/programs.ts';
import { type Figure, repeat } from './figures.ts';
import { type Rig, withRig } from './rig.ts';

/** Each figure runs from starting the command until it has ended and the new release has answered through the router. */
async function deployAndRollBack(rig: Rig, runs: number): Promise<{ pushMs: number; rollbackMs: number }[]> {
  const up = rig.teardown.add(await deployEmbedded({ env: rig.env, nodes: 1, simulatedNodes: 0 }));
  const here = await startCheckout(rig);
  let release = 0;

  async function time(command: () => Promise<Ran>): Promise<number> {
    const startMs = performance.now();
    const { code, output } = await command();
    const request = { host: '127.0.0.1', port: up.httpPort(), headers: { host: 'hello-default.localhost' } };
    const answer = await text(await send(undefined, { ...request, agent: false }));
    if (code !== 0 || answer !== `Hello from v${++release}\n`) throw new Error(`${output}\nIt answered: ${answer}`);
    return performance.now() - startMs;
  }

  async function push(): Promise<number> {
    await here.commit({ 'change.txt': String(release) });
    return time(() => here.git('push', 'berth', 'main'));
  }

  await cp(join(projectRoot, 'examples', 'hello'), here.folder, { recursive: true });
  await here.berth('app', 'create', 'hello');
  await push();
  return repeat(runs, async () => ({ pushMs: await push(), rollbackMs: await time(() => here.berth('rollback')) }));
}

export async function* measure(runs: number): AsyncIterable<Figure> {
  const rounds = await withRig((rig) => deployAndRollBack(rig, runs));
  yield {
    name: '"git push" of examples/hello, until it serves',
    unit: 'ms',
    samples: rounds.map((each) => each.pushMs),
  };
  yield { name: '"berth rollback", until it serves', unit: 'ms', samples: rounds.map((each) => each.rollbackMs) };
}
