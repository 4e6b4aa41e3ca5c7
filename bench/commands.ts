import assert from 'node:assert';
import { randomUUID } from 'node:crypto';
import { sleep } from '../libs/basics/async/wait.ts';
import { connect } from '../libs/client/berth/client.ts';
import { type CommandDelivery, createCommandDelivery } from '../libs/transport/commands/delivery.ts';
import { deployEmbedded } from '../test/support/deployments.ts';
import { type Figure, repeat } from './figures.ts';
import { type Rig, withRig } from './rig.ts';

const FLEET_NODES = Number(process.env.BENCH_COMMAND_NODES ?? 2_000);
const COMMANDS = 40;
/** Lets the writes that follow the nodes' joining finish before anything is timed. */
const SETTLE_MS = 3_000;

async function startUp(
  { env, home, teardown }: Rig,
  size: { nodes: number; simulatedNodes: number },
): Promise<CommandDelivery> {
  teardown.add(await deployEmbedded({ env, ...size }));
  const client = await connect({ home });
  teardown.add({ close: async () => client.close() });
  await sleep(SETTLE_MS);
  return createCommandDelivery(client);
}

/** From the call to the public API until the caller has every result, each of which is on disk by then. */
async function timeOperation(commands: CommandDelivery, nodes: number): Promise<number> {
  const spec = { nodeSelector: {}, steps: [{ commands: [{ exec: ['true'] }] }] };
  const startMs = performance.now();
  const { results } = await commands.deliverOperation({ metadata: { name: randomUUID() }, spec });
  const elapsedMs = performance.now() - startMs;
  assert.equal(results.filter(({ phase }) => phase === 'Succeeded').length, nodes);
  return elapsedMs;
}

async function timeCommand(commands: CommandDelivery): Promise<number> {
  const startMs = performance.now();
  assert.equal((await commands.deliverCommand('node-1', ['true'])).exitCode, 0);
  return performance.now() - startMs;
}

async function wholeFleet(rig: Rig): Promise<number> {
  return timeOperation(await startUp(rig, { nodes: 0, simulatedNodes: FLEET_NODES }), FLEET_NODES);
}

async function oneNode(rig: Rig): Promise<{ stored: number[]; unstored: number[] }> {
  const commands = await startUp(rig, { nodes: 1, simulatedNodes: 0 });
  const stored = await repeat(COMMANDS, () => timeOperation(commands, 1));
  return { stored, unstored: await repeat(COMMANDS, () => timeCommand(commands)) };
}

export async function* measure(runs: number): AsyncIterable<Figure> {
  const name = `One step on ${FLEET_NODES.toLocaleString('en')} simulated nodes, all stored`;
  yield { name, unit: 'ms', samples: await repeat(runs, () => withRig(wholeFleet)) };
  const singles = await repeat(runs, () => withRig(oneNode));
  yield {
    name: 'One real command, as a stored operation',
    unit: 'ms',
    samples: singles.flatMap(({ stored }) => stored),
  };
  yield { name: 'One real command, unstored', unit: 'ms', samples: singles.flatMap(({ unstored }) => unstored) };
}
