import { readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { fromBinary } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { type AttemptOrder, AttemptOrderSchema, AttemptReportSchema } from '../../gen/berth/internal/v1/commands_pb.ts';
import { createDeferred } from '../../libs/basics/async/wait.ts';
import { toBinary } from '../../libs/basics/codec/codec.ts';
import { type Bus, MESSAGE_MAX_BYTES } from '../../libs/transport/bus/bus.ts';
import { type FaultyBus, withFaults } from '../../libs/transport/bus/faulty-bus.fixture.ts';
import { remove } from '../../libs/transport/store/operations.ts';
import { APPEND, AWAIT_GATE, rows, script, startFleet, text, untilRows } from './delivery.fixture.ts';

const PATIENT = { commandGrace: '20s' };

test.for([1, 2, 3])(
  'each step runs once on each node, whatever the bus does and however often the leader changes (seed %i)',
  async (seed) => {
    let faulty: FaultyBus | undefined;
    const ran: string[] = [];
    let running = 0;
    let mostInWaves = 0;
    const install = async ({ node, data, input }) => {
      ran.push(`${data.step} ${node}`);
      running++;
      if (data.step === 'b') mostInWaves = Math.max(mostInWaves, running);
      await new Promise((resolve) => setTimeout(resolve, 5));
      running--;
      return `${text(input)}${data.step}`;
    };
    const wrapBus = (bus: Bus) => (faulty ??= withFaults(bus, { seed, rate: 0.15 }));
    const fleet = await startFleet({ nodes: 8, handlers: { note: { install } }, wrapBus, flags: PATIENT });
    const step = (name: string) => ({ name, commands: [{ handler: { name: 'note', data: { step: name } } }] });
    await fleet.submit({ steps: [step('a'), { ...step('b'), waves: { canary: 1, size: '3' } }, step('c')] });
    for (const count of [seed, 9 + seed, 16 + seed]) {
      await expect.poll(() => ran.length, { interval: 2 }).toBeGreaterThanOrEqual(count);
      await fleet.replaceLeader();
    }

    const { operation, results } = await fleet.ended();
    expect(operation.status?.phase).toBe('Succeeded');
    expect(ran.toSorted()).toEqual(['a', 'b', 'c'].flatMap((name) => fleet.names.map((node) => `${name} ${node}`)));
    expect(results.filter(({ step }) => step === 'c').map(({ output }) => text(output))).toEqual(Array(8).fill('abc'));
    expect(mostInWaves).toBeLessThanOrEqual(3);
    expect(Math.min(...Object.values(faulty?.faults ?? {}))).toBeGreaterThan(0);
  },
);

const twice = (bus: Bus): Bus => ({
  ...bus,
  subscribe: (pattern, handler) =>
    bus.subscribe(pattern, async (message) => void (await Promise.all([handler(message), handler(message)]))),
});

test('a node that returns in time gets its step once, and one that returns late never does', async () => {
  const fleet = await startFleet({ offline: ['n3'], wrapBus: twice });
  await fleet.submit({ steps: [script(APPEND)] });
  await untilRows(fleet, ['n1 Succeeded', 'n2 Succeeded', 'n3 Waiting']);
  await fleet.startAgent('n3');
  expect((await fleet.ended()).operation.status?.phase).toBe('Succeeded');
  expect(await fleet.lines()).toEqual([1, 1, 1]);

  await fleet.stopAgent('n3');
  const late = await fleet.run({ backoffLimit: 3, steps: [{ ...script(APPEND), expirySeconds: 2 }] });
  expect(rows(late)).toEqual(['n1 Succeeded', 'n2 Succeeded', 'n3 Expired Offline']);
  expect(late.operation.status).toMatchObject({ phase: 'Failed', round: 0 });
  await fleet.startAgent('n3');
  await fleet.run({ steps: [script('true')] });
  expect(await fleet.lines()).toEqual([2, 2, 1]);
});

/** Keeps the go-aheads back from the agents, until they are released. */
function withheldGoAheads() {
  const withheld: (() => unknown)[] = [];
  const isGoAhead = ({ kind }: AttemptOrder) => kind.case === 'goAhead';
  let holding = true;
  const wrapBus = (bus: Bus): Bus => ({
    ...bus,
    subscribe: (pattern, handler) =>
      bus.subscribe(pattern, (message) => {
        if (!holding || !pattern.endsWith('.commands') || !isGoAhead(fromBinary(AttemptOrderSchema, message.data)))
          return handler(message);
        withheld.push(() => handler(message));
      }),
  });
  async function release() {
    holding = false;
    await Promise.all(withheld.map((deliver) => deliver()));
  }
  return { withheld, wrapBus, release };
}

test.for([
  ['cancelled', 'n1 Cancelled NotStarted'],
  ['expired', 'n1 Expired Offline'],
])('a go-ahead that arrives after its step was %s starts nothing', async ([how, row]) => {
  const { withheld, wrapBus, release } = withheldGoAheads();
  const fleet = await startFleet({ nodes: 1, wrapBus, flags: PATIENT });
  await fleet.submit({ steps: [{ ...script(APPEND), expirySeconds: how === 'expired' ? 2 : 0 }] });
  await expect.poll(() => withheld.length).toBeGreaterThan(0);
  if (how === 'cancelled') await fleet.commands.cancelOperation('op');
  expect(rows(await fleet.ended())).toEqual([row]);
  await release();
  await fleet.run({ steps: [script('true')] });
  expect(await fleet.lines()).toEqual([0]);
});

test('an interrupted step is outcome unknown, and runs again only on the word of the operator', async () => {
  const fleet = await startFleet({ nodes: 1, flags: PATIENT });
  await fleet.submit({ backoffLimit: 3, steps: [script(`${APPEND}; ${AWAIT_GATE}`)] });
  await expect.poll(fleet.lines).toEqual([1]);
  await fleet.stopAgent('n1');
  await fleet.openGate();
  await fleet.startAgent('n1');
  expect(rows(await fleet.ended())).toEqual(['n1 OutcomeUnknown Interrupted']);
  await expect(fleet.rpc.retryOperation({ name: 'op' })).rejects.toThrow('--include-unknown');
  expect(await fleet.lines()).toEqual([1]);

  await fleet.rpc.retryOperation({ name: 'op', includeUnknown: true });
  expect([rows(await fleet.ended()), await fleet.lines()]).toEqual([['n1 Succeeded'], [2]]);
});

test('an interrupted step that is repeatable runs again by itself', async () => {
  const fleet = await startFleet({ nodes: 1, flags: PATIENT });
  await fleet.submit({ steps: [{ ...script(`${APPEND}; ${AWAIT_GATE}`), repeatable: true, waves: {} }] });
  await expect.poll(fleet.lines).toEqual([1]);
  await fleet.stopAgent('n1');
  await fleet.openGate();
  await fleet.startAgent('n1');
  expect((await fleet.ended()).results).toMatchObject([{ phase: 'Succeeded', attempt: 2 }]);
  expect(await fleet.lines()).toEqual([2]);
});

test('a node that has lost its journal does not run the step again', async () => {
  const fleet = await startFleet({ nodes: 1, flags: PATIENT });
  await fleet.submit({ steps: [script(`${APPEND}; ${AWAIT_GATE}`)] });
  await expect.poll(fleet.lines).toEqual([1]);
  await fleet.stopLeader();
  await fleet.stopAgent('n1');
  await rm(join(fleet.folderOf('n1'), 'commands/journal'), { recursive: true });
  await fleet.startAgent('n1');
  await fleet.replaceLeader();
  expect([rows(await fleet.ended()), await fleet.lines()]).toEqual([['n1 OutcomeUnknown JournalLost'], [1]]);
});

test('a node that said it was running, and comes back without that entry, is not waited for', async () => {
  let [heardRunning, cut] = [false, false];
  const wrapBus = (bus: Bus): Bus => ({
    ...bus,
    subscribe: (pattern, handler) =>
      bus.subscribe(pattern, (message) => {
        if (!pattern.endsWith('.results')) return handler(message);
        heardRunning ||= fromBinary(AttemptReportSchema, message.data).state.case === 'running';
        return cut ? undefined : handler(message);
      }),
  });
  const fleet = await startFleet({ nodes: 1, wrapBus, flags: PATIENT });
  await fleet.submit({ steps: [script(`${APPEND}; ${AWAIT_GATE}`)] });
  await expect.poll(async () => heardRunning && (await fleet.lines())).toEqual([1]);
  cut = true;
  await fleet.stopAgent('n1');
  const journal = join(fleet.folderOf('n1'), 'commands/journal');
  for (const file of await readdir(journal)) if (file !== 'id') await rm(join(journal, file));
  await fleet.startAgent('n1');
  cut = false;
  await untilRows(fleet, ['n1 OutcomeUnknown JournalLost']);
  expect(await fleet.lines()).toEqual([1]);
});

test('a node that falls silent is outcome unknown, and its late result changes nothing', async () => {
  const reconnected = createDeferred();
  let cut = false;
  let late = 0;
  const wrapBus = (bus: Bus): Bus => ({
    ...bus,
    subscribe: (pattern, handler) =>
      bus.subscribe(pattern, async (message) => {
        if (!cut || !pattern.endsWith('.results')) return handler(message);
        await reconnected.promise;
        await handler(message);
        late++;
      }),
  });
  const install = async () => {
    cut = true;
    return 'done';
  };
  const fleet = await startFleet({
    nodes: 1,
    wrapBus,
    handlers: { cut: { install } },
    flags: { commandGrace: '200ms' },
  });
  await fleet.submit({ steps: [{ commands: [{ handler: { name: 'cut' } }], timeoutSeconds: 1, expirySeconds: 60 }] });
  expect(rows(await fleet.ended())).toEqual(['n1 OutcomeUnknown Silent']);
  reconnected.resolve();
  await expect.poll(() => late).toBeGreaterThan(0);
  expect(rows(await fleet.ended())).toEqual(['n1 OutcomeUnknown Silent']);
});

test('results whose operation was deleted while nobody led are removed', async () => {
  const { run, stopLeader, replaceLeader, store } = await startFleet({ nodes: 1 });
  await run({ steps: [script('true')] }, 'gone');
  await run({ steps: [script('true')] }, 'kept');
  await stopLeader();
  await store.write([remove({ collection: 'operations', key: 'gone' })]);
  await replaceLeader();
  await expect.poll(async () => (await store.list({ collection: 'operation-rosters' })).entries).toHaveLength(1);
  expect((await store.list({ collection: 'operation-results' })).entries).toHaveLength(1);
});

test("a node's overlong nonce does not end a step for the others", async () => {
  const fleet = await startFleet({ nodes: 2, offline: ['n2'], flags: PATIENT });
  const { bus } = fleet.context;
  const stopLying = bus.subscribe('berth.node.n2.commands', ({ data }) => {
    const { term, attempt } = fromBinary(AttemptOrderSchema, data);
    const state = { case: 'ready', value: 'x'.repeat(MESSAGE_MAX_BYTES - 64) } as const;
    bus.publish('berth.node.n2.results', toBinary(AttemptReportSchema, { term, attempt, state }));
  });
  await fleet.submit({ steps: [{ name: 'a', ...script(APPEND) }] });
  await expect.poll(fleet.lines).toEqual([1, 0]);
  stopLying();
  await fleet.startAgent('n2');
  expect((await fleet.ended()).operation.status?.phase).toBe('Succeeded');
  expect(await fleet.lines()).toEqual([1, 1]);
});

test('an unstored step whose node is silent after a change of leader is not said to have never run', async () => {
  const fleet = await startFleet({ nodes: 2, offline: ['n2'] });
  const step = { ...script(`${APPEND}; ${AWAIT_GATE}`), expirySeconds: 1 };
  const delivered = fleet.commands.deliverStep({ ...step, nodes: ['n1'] });
  await expect.poll(fleet.lines).toEqual([1, 0]);
  await fleet.stopLeader();
  await fleet.stopAgent('n1');
  await fleet.replaceLeader();
  expect(rows({ results: await delivered })).toEqual(['n1 OutcomeUnknown Silent']);
  expect(rows({ results: await fleet.commands.deliverStep({ ...step, nodes: ['n2'] }) })).toEqual([
    'n2 Expired Offline',
  ]);
});
