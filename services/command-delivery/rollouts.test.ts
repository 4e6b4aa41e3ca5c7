import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { OperationSchema, WavesSchema } from '../../gen/berth/v1/operation_pb.ts';
import { createDeferred } from '../../libs/basics/async/wait.ts';
import { APPEND, call, rows, script, startFleet, untilRows } from './delivery.fixture.ts';
import { operationsToDelete } from './operations/retention.ts';
import { waveLimit } from './steps/step-run.ts';

test.for([
  [{ size: '5%' }, { nodes: 200, succeeded: 0, failed: 0 }, { size: 10 }],
  [{ size: '5%' }, { nodes: 3, succeeded: 0, failed: 0 }, { size: 1 }],
  [{ size: '10', canary: 2 }, { nodes: 200, succeeded: 1, failed: 0 }, { size: 1 }],
  [
    { size: '10', canary: 1, maxFailures: '50%' },
    { nodes: 200, succeeded: 0, failed: 1 },
    { halt: expect.any(String) },
  ],
  [{ size: '10', maxFailures: '2%' }, { nodes: 200, succeeded: 9, failed: 4 }, { size: 10 }],
  [{ size: '10', maxFailures: '2%' }, { nodes: 200, succeeded: 9, failed: 5 }, { halt: expect.any(String) }],
] as const)('waves %o at %o leave %o', ([waves, tally, room]) => {
  expect(waveLimit(create(WavesSchema, { maxFailures: '0', ...waves }), tally)).toEqual(room);
});

/** A handler that each node stays in until it is let go. */
function heldHandler() {
  const held = new Map<string, { resolve(value: undefined): void; reject(error: Error): void }>();
  const install = ({ node }: { node: string }) => {
    const done = createDeferred<undefined>();
    held.set(node, done);
    return done.promise;
  };
  return { held, handlers: { hold: { install } } };
}

test('the canary runs alone, the rest a few at a time, and none starts past the failure threshold', async () => {
  const { held, handlers } = heldHandler();
  const fleet = await startFleet({ nodes: 6, handlers, flags: { commandResend: '30s', commandGrace: '30s' } });
  const untilStarted = (count: number) =>
    expect.poll(() => [...held.keys()].sort()).toEqual(fleet.names.slice(0, count));
  await fleet.submit({
    backoffLimit: 3,
    steps: [{ ...call('hold'), waves: { canary: 1, size: '34%', maxFailures: '1' } }],
  });
  await untilStarted(1);
  await untilRows(fleet, ['n1 Running', ...fleet.names.slice(1).map((name) => `${name} Waiting`)]);
  held.get('n1')?.resolve(undefined);
  await untilStarted(3);
  held.get('n2')?.reject(new Error('one is tolerated'));
  await untilStarted(4);
  held.get('n3')?.reject(new Error('two are not'));
  const halted = [
    'n1 Succeeded',
    'n2 Failed Error',
    'n3 Failed Error',
    'n4 Running',
    'n5 Cancelled Halted',
    'n6 Cancelled Halted',
  ];
  await untilRows(fleet, halted);
  held.get('n4')?.resolve(undefined);
  const state = await fleet.ended();
  expect(rows(state)).toEqual(halted.with(3, 'n4 Succeeded'));
  expect(state.operation.status).toMatchObject({ phase: 'Failed', round: 0 });
});

test('an offline node is not the canary and holds no place, and waiting for a turn does not expire', async () => {
  const { held, handlers } = heldHandler();
  const fleet = await startFleet({ offline: ['n1'], handlers });
  await fleet.submit({ steps: [{ ...call('hold'), expirySeconds: 2, waves: { canary: 1 } }] });
  await expect.poll(async () => rows(await fleet.peek())[0]).toBe('n1 Expired Offline');
  await expect.poll(() => held.size).toBe(1);
  for (const done of held.values()) done.resolve(undefined);
  await expect.poll(() => held.size).toBe(2);
  for (const done of held.values()) done.resolve(undefined);
  expect(rows(await fleet.ended())).toEqual(['n1 Expired Offline', 'n2 Succeeded', 'n3 Succeeded']);
});

const FAILS_ONCE_ON_N2 = `${APPEND}; [ $BERTH_NODE != n2 ] || [ -e failed ] || { touch failed; false; }`;

test('a retry resumes on the failed node only, with the input it had, and keeps the definition', async () => {
  const { run, rpc, ended, lines, commands } = await startFleet();
  const steps = [
    script(`${APPEND}; echo token`),
    { name: 's', ...script(`[ $BERTH_INPUT = token ]; ${FAILS_ONCE_ON_N2}`) },
  ];
  const first = await run({ steps }, 'op');
  await rpc.retryOperation({ name: 'op' });
  const { operation, results } = await ended();
  expect([operation.status?.phase, await lines()]).toEqual(['Succeeded', [2, 3, 2]]);
  expect(operation.spec).toEqual(first.operation.spec);
  expect(results.filter(({ attempt }) => attempt === 2).map(({ node }) => node)).toEqual(['n2']);
  const { content } = await commands.readLog({ operation: 'op', step: 's', node: 'n2' });
  expect(Buffer.from(content).toString()).toMatch(/exit code 1\n.*==== attempt 2 ====/);
  await expect(rpc.retryOperation({ name: 'op' })).rejects.toThrow('it has succeeded');
});

test('an uninstall starts over from its first step, and a failure is retried unasked up to the limit', async () => {
  const { run, lines, rpc } = await startFleet({ nodes: 2 });
  const steps = [{ ...script(APPEND), action: 'Uninstall' }, script('[ $BERTH_NODE != n2 ]')];
  const { operation } = await run({ steps, backoffLimit: undefined });
  expect([operation.status?.phase, operation.status?.automaticRetries, await lines()]).toEqual(['Failed', 3, [4, 4]]);

  await run({ steps, retryPolicy: 'Never', backoffLimit: undefined }, 'once');
  await expect(rpc.retryOperation({ name: 'once' })).rejects.toThrow('retryPolicy is Never');
  expect(await lines()).toEqual([5, 5]);
});

test('a retry clears the request to cancel', async () => {
  const fleet = await startFleet({ nodes: 1, offline: ['n1'] });
  await fleet.submit({ steps: [script(APPEND)] });
  await untilRows(fleet, ['n1 Waiting']);
  await fleet.commands.cancelOperation('op');
  expect(rows(await fleet.ended())).toEqual(['n1 Cancelled NotStarted']);
  await fleet.startAgent('n1');
  await fleet.rpc.retryOperation({ name: 'op' });
  expect((await fleet.ended()).operation.status).toMatchObject({ phase: 'Succeeded', cancelledBy: '' });
  expect(await fleet.lines()).toEqual([1]);
});

test('only ended operations with a time to live are deleted: when it is over, or when newer ones crowd them out', () => {
  const operation = (name: string, endedAtSeconds: number, ttlSecondsAfterFinished?: number, phase = 'Succeeded') =>
    create(OperationSchema, {
      metadata: { name },
      spec: { ttlSecondsAfterFinished },
      status: { phase, completionTime: new Date(endedAtSeconds * 1000).toISOString() },
    });
  const all = [
    operation('applied', 0),
    operation('old', 10, 20),
    operation('third', 70, 900),
    operation('running', 0, 0, 'Running'),
  ];
  all.push(operation('second', 80, 900), operation('newest', 90, 900));
  const deleted = operationsToDelete(all, { nowMs: 100_000, kept: 2 });
  expect(deleted.map(({ metadata }) => metadata?.name)).toEqual(['third', 'old']);
});
