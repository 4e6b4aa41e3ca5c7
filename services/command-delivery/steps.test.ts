import { existsSync } from 'node:fs';
import { readFile, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { createDeferred } from '../../libs/basics/async/wait.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { createManager } from '../../libs/transport/manager/manager.ts';
import type { Term } from '../../libs/transport/manager/term.ts';
import { remove } from '../../libs/transport/store/operations.ts';
import { closing } from '../../test/support/services.ts';
import { isAlive } from '../agent/agent.fixture.ts';
import { APPEND, AWAIT_GATE, call, rows, script, startFleet, text, untilRows } from './delivery.fixture.ts';

test("each step gets the output of the step before, from that step's first listed node", async () => {
  const { run } = await startFleet({
    handlers: { token: { install: async ({ node, input }) => `${text(input)}-${node}` } },
  });
  const steps = [
    { ...call('token'), nodes: ['n2', 'n1'], after: [{ exec: ['echo', 'tidied'] }] },
    script('echo "$BERTH_INPUT on $BERTH_NODE"'),
    { commands: [{ exec: ['cat'] }], nodes: ['n3'] },
  ];
  const { operation, results } = await run({ input: 'seed', steps });
  expect(operation.status).toMatchObject({ phase: 'Succeeded', sender: 'tester' });
  expect(text(results.find(({ step }) => step === 'step-3')?.output)).toBe('seed-n2 on n1\n');
});

test('a node stops at its first error, the others finish, and no later step starts', async () => {
  const { run, lines } = await startFleet();
  const first = { before: [{ script: '[ $BERTH_NODE != n2 ]' }], ...script(APPEND), after: [{ script: APPEND }] };
  const state = await run({ steps: [first, script(APPEND)] });
  expect(rows(state)).toEqual(['n1 Succeeded', 'n2 Failed ExitCode', 'n3 Succeeded']);
  expect(state.operation.status?.steps.map(({ phase }) => phase)).toEqual(['Failed', 'Skipped']);
  expect(await lines()).toEqual([2, 0, 2]);
});

test('an ignored failure is recorded and passed over, and a step without nodes is skipped', async () => {
  const { commands } = await startFleet({ nodes: 1 });
  const steps = [
    { ...script('false'), nodes: ['n1'], ignoreErrors: true },
    script('false'),
    { ...script('true'), nodes: ['n1'] },
  ];
  const { operation } = await commands.deliverOperation({ metadata: { name: 'op' }, spec: { steps } });
  expect(operation.status?.phase).toBe('Succeeded');
  expect(operation.status?.steps.map(({ phase }) => phase)).toEqual(['Ignored', 'Skipped', 'Succeeded']);
});

test('retries repeat the whole sequence, and the log keeps every try', async () => {
  const { run, lines, commands } = await startFleet({ nodes: 1 });
  const step = { name: 's', before: [{ script: APPEND }], ...script('[ $(wc -l < lines) -ge 2 ]'), retries: 5 };
  expect(rows(await run({ steps: [step] }, 'op'))).toEqual(['n1 Succeeded']);
  expect(await lines()).toEqual([2]);
  const log = text((await commands.readLog({ operation: 'op', step: 's', node: 'n1' })).content);
  expect(log).toMatch(/exit code 1\n\[.*Z\] ---- try 2 of 6 ----\n\[.*Z\] run the script/);
});

test('arguments reach the program as they are, and a command returns its code and both streams', async () => {
  const { commands } = await startFleet({ nodes: 1 });
  const words = ['$(id)', '; exit 1', '*', '', "it's"];
  expect(text((await commands.deliverCommand('n1', ['printf', '<%s>', ...words])).output)).toBe(
    `<${words.join('><')}>`,
  );
  const failed = await commands.deliverCommand('n1', ['sh', '-c', 'echo out; echo err >&2; exit 7']);
  expect([failed.phase, failed.exitCode, text(failed.output), text(failed.errorOutput)]).toEqual([
    'Failed',
    7,
    'out\n',
    'err\n',
  ]);
  expect(await commands.deliverCommand('n1', ['no-such-program'])).toMatchObject({
    phase: 'Failed',
    reason: 'StartError',
  });
  await expect(commands.deliverCommand('n1', [])).rejects.toMatchObject({ code: 'InvalidArgument' });
  await expect(commands.deliverCommand('n9', ['true'])).rejects.toMatchObject({ code: 'NotFound' });
});

test('a repeated call with the same id runs once, and stores nothing', async () => {
  const { rpc, lines, store } = await startFleet({ nodes: 2 });
  const request = { id: crypto.randomUUID(), step: { ...script(APPEND), nodeSelector: {} } };
  const answers = [...(await Promise.all([rpc.runStep(request), rpc.runStep(request)])), await rpc.runStep(request)];
  expect(answers.map(rows)).toEqual(Array(3).fill(['n1 Succeeded', 'n2 Succeeded']));
  expect(await lines()).toEqual([1, 1]);
  expect((await store.list({ collection: 'operation-results' })).entries).toEqual([]);
});

test('the action picks the method, and an unknown name or method fails the step', async () => {
  const handlers = { app: { upgrade: async () => 'upgraded', uninstall: async () => 'removed' } };
  const { commands } = await startFleet({ nodes: 1, handlers });
  const result = async (step: object) => (await commands.deliverStep({ ...step, nodes: ['n1'] }))[0];
  expect(text((await result({ ...call('app'), action: 'Upgrade' }))?.output)).toBe('upgraded');
  expect(await result(call('app'))).toMatchObject({ phase: 'Failed', reason: 'UnknownHandler' });
  expect(await result(call('constructor'))).toMatchObject({ phase: 'Failed', reason: 'UnknownHandler' });
  expect(await result({ commands: [{ template: { name: 'nope' } }] })).toMatchObject({ reason: 'UnknownRenderer' });
});

test("a controller follows its handler's progress through its term, and is refused once it is deposed", async () => {
  const seen = createDeferred();
  const install = async ({ progress }) => {
    progress({ message: 'copying', done: 1, total: 4 });
    await seen.promise;
    return 'copied';
  };
  const { store, channel, operationOf, rpc } = await startFleet({ nodes: 1, handlers: { copy: { install } } });
  const leading = createDeferred<Term>();
  const election = { leases: store.leases, lease: 'mover' };
  const manager = closing(createManager({ election, commands: { channel, sender: 'mover' }, setup: leading.resolve }));
  manager.run();
  const { commands, fence } = await leading.promise;

  const { results } = await commands.deliverOperation(operationOf({ steps: [call('copy')] }, 'move'), {
    onProgress: ({ results }) => results[0]?.progress?.total === 4n && seen.resolve(),
  });
  expect(text(results[0]?.output)).toBe('copied');
  await manager.close();
  const step = { ...call('copy'), nodes: ['n1'] };
  await expect(rpc.runStep({ step, origin: { fence } })).rejects.toMatchObject({ code: 'FailedPrecondition' });
  const late = rpc.submitOperation({ operation: operationOf({ steps: [step] }, 'late'), origin: { fence } });
  await expect(late).rejects.toMatchObject({ code: 'FailedPrecondition' });
});

test('an operation of the same name is joined if it is the same work, and refused if not', async () => {
  const { run, lines } = await startFleet({ nodes: 1 });
  await run({ steps: [script(APPEND)] }, 'op');
  expect(rows(await run({ steps: [script(APPEND)] }, 'op'))).toEqual(['n1 Succeeded']);
  await expect(run({ steps: [script('true')] }, 'op')).rejects.toMatchObject({ code: 'AlreadyExists' });
  expect(await lines()).toEqual([1]);
});

test('a dry run says what would be done, changes nothing, and leaves later operations alone', async () => {
  const { commands, operationOf, context, lines, store, run } = await startFleet({ nodes: 1 });
  const path = join(context.home, 'etc', '{{ node }}.conf');
  const data = { path, content: 'port={{ port }} {{input}}', port: '{{ node }}', mode: '0640' };
  const spec = { input: 'in', steps: [{ commands: [{ template: { name: 'file', data } }, { script: APPEND }] }] };
  const written = join(context.home, 'etc', 'n1.conf');

  const { results } = await commands.deliverOperation(operationOf(spec, 'op'), { dryRun: true });
  expect(text(results[0]?.output)).toBe(
    `would write ${written} (18 bytes, mode 640)\nwould run the script "${APPEND}"\n`,
  );
  expect([existsSync(written), await lines(), await store.getObject(kinds.Operation, 'op')]).toEqual([
    false,
    [0],
    undefined,
  ]);

  expect(rows(await run(spec, 'op'))).toEqual(['n1 Succeeded']);
  expect([await readFile(written, 'utf8'), (await stat(written)).mode & 0o777]).toEqual(['port={{ node }} in', 0o640]);
});

test('a secret output reaches the next step, and neither a reader nor a log', async () => {
  const { run, commands } = await startFleet({ nodes: 2 });
  const steps = [
    { name: 'mint', ...script('echo $((4000 + 242))'), secretOutput: true },
    script('[ $BERTH_INPUT -eq $((4243 - 1)) ]'),
  ];
  const { operation, results } = await run({ steps }, 'op');
  expect(operation.status?.phase).toBe('Succeeded');
  expect(results.map(({ output, outputDigest }) => text(output) + outputDigest)).toEqual(['', '', '', '']);
  const log = text((await commands.readLog({ operation: 'op', step: 'mint', node: 'n1' })).content);
  expect(log).toContain('run the script');
  expect(log).not.toMatch(/^4242/m);
});

const LIMIT_SECONDS = 7_777;
const STUBBORN = `(trap '' TERM; exec sleep 600) & echo $! >> pids; (setsid sleep 600 & echo $! >> pids); ${APPEND}; wait`;

test.skipIf(process.platform !== 'linux').for(['timeout', 'cancel', 'delete', 'deadline'])(
  'a %s kills children that ignore SIGTERM or have left the group',
  async (cause) => {
    const { submit, lines, commands, ended, folderOf, store } = await startFleet({ nodes: 1 });
    const steps = [{ ...script(STUBBORN), timeoutSeconds: cause === 'timeout' ? LIMIT_SECONDS : 0 }, script(APPEND)];
    const timers = vi.spyOn(globalThis, 'setTimeout');
    onTestFinished(() => timers.mockRestore());
    await submit({ steps, timeoutSeconds: cause === 'deadline' ? LIMIT_SECONDS : 0 });
    await expect.poll(lines).toEqual([1]);
    const pids = (await readFile(join(folderOf('n1'), 'commands/work/pids'), 'utf8')).trim().split('\n').map(Number);
    expect(pids).toHaveLength(2);

    // The limit runs out now that the children are there, however long they took to start.
    for (const [fire, ms = 0] of [...timers.mock.calls]) if (Math.abs(ms / 1000 - LIMIT_SECONDS) < 100) fire();
    if (cause === 'cancel') await commands.cancelOperation('op');
    if (cause === 'delete') {
      await store.write([remove({ collection: 'operations', key: 'op' })]);
      await expect.poll(async () => (await store.list({ collection: 'operation-rosters' })).entries).toEqual([]);
      expect((await store.list({ collection: 'operation-results' })).entries).toEqual([]);
    } else expect(rows(await ended())).toEqual([cause === 'cancel' ? 'n1 Cancelled Killed' : 'n1 Failed TimedOut']);
    expect([pids.filter(isAlive), await lines()]).toEqual([[], [1]]);
  },
);

test('a log is read by offset, byte for byte, stops at its cap, and leaves its end in the store', async () => {
  const fleet = await startFleet({ nodes: 1, agentFlags: { commandLogSize: '300Ki' } });
  const bytes = Buffer.from(Array.from({ length: 400 * 1024 }, (_, index) => index % 251));
  const source = join(fleet.context.home, 'bytes');
  await writeFile(source, bytes);
  const step = { name: 's', commands: [{ exec: ['cat', source] }, { script: 'echo last words >&2; false' }] };
  const { results } = await fleet.run({ steps: [step] }, 'op');
  expect([results[0]?.output.length, results[0]?.outputSize]).toEqual([64 * 1024, BigInt(bytes.length)]);

  const read = (more: object) => fleet.commands.readLog({ operation: 'op', step: 's', node: 'n1', ...more });
  const first = await read({ length: 2 ** 30 });
  const log = Buffer.concat([first.content, (await read({ offset: BigInt(first.content.length) })).content]);
  expect([first.content.length, BigInt(log.length)]).toEqual([256 * 1024, first.size]);
  const start = log.indexOf('\n') + 1;
  expect(log.subarray(start, 300 * 1024).equals(bytes.subarray(0, 300 * 1024 - start))).toBe(true);
  expect(text(log.subarray(300 * 1024))).toMatch(/^\n\[the log has reached its limit.*\]\n$/);
  expect((await read({ offset: 2n ** 63n })).content).toHaveLength(0);
  await expect(read({ step: '../s' })).rejects.toMatchObject({ code: 'InvalidArgument' });
  await expect(read({ node: 'n9' })).rejects.toMatchObject({ code: 'NotFound' });
  await expect(read({ operation: 'other' })).rejects.toMatchObject({ code: 'NotFound' });

  await fleet.stopAgent('n1');
  const tail = await read({});
  expect([tail.storedTail, text(tail.content)]).toEqual([true, expect.stringContaining('last words\n')]);
});

test('a log that cannot be written does not fail its step', async () => {
  const { run, folderOf } = await startFleet({ nodes: 1 });
  await run({ steps: [script('true')] });
  const logs = join(folderOf('n1'), 'commands/logs');
  await rm(logs, { recursive: true });
  await writeFile(logs, 'in the way');
  expect(rows(await run({ steps: [script('echo hello')] }))).toEqual(['n1 Succeeded']);
});

test.for([
  ['off', 'n1 Failed CommandsOff'],
  ['handlers', 'n1 Succeeded'],
])('an agent with --commands %s runs no program', async ([commands, handled]) => {
  const { run, lines } = await startFleet({
    nodes: 1,
    agentFlags: { commands },
    handlers: { ok: { install: async () => '' } },
  });
  expect(rows(await run({ steps: [script(APPEND)] }))).toEqual(['n1 Failed CommandsOff']);
  expect(rows(await run({ steps: [call('ok')] }))).toEqual([handled]);
  expect(await lines()).toEqual([0]);
});

test('a queue runs one operation at a time, a waiting one can be cancelled, and only its newest can be retried', async () => {
  const fleet = await startFleet({ nodes: 1 });
  const { submit, ended, rpc } = fleet;
  await submit({ queue: 'q', steps: [script(`${AWAIT_GATE}; echo a >> order; false`)] }, 'a');
  await submit({ queue: 'q', steps: [script('echo b >> order')] }, 'b');
  await submit({ queue: 'q', steps: [script('echo c >> order; cat order')] }, 'c');
  await untilRows(fleet, ['n1 Running'], 'a');
  await rpc.cancelOperation({ name: 'b' });
  expect((await ended('b')).operation.status?.phase).toBe('Cancelled');
  await fleet.openGate();
  expect(text((await ended('c')).results[0]?.output)).toBe('a\nc\n');
  await expect(rpc.retryOperation({ name: 'a' })).rejects.toThrow('has come after it');
});

test('a template keeps the mode of a file that is there, and a new file with a secret in it is private', async () => {
  const { context, run } = await startFleet({ nodes: 1 });
  const at = (name: string) => join(context.home, name);
  const file = (name: string, content: string) => ({ template: { name: 'file', data: { path: at(name), content } } });
  await writeFile(at('old'), 'before', { mode: 0o600 });
  const steps = [
    { ...script("printf 'p\\344ss\\n'"), secretOutput: true },
    {
      commands: [file('old', 'after'), file('plain', 'plain'), file('secret', 'é={{ input }}')],
    },
  ];
  expect((await run({ steps }, 'op')).operation.status?.phase).toBe('Succeeded');
  const modes = await Promise.all(['old', 'plain', 'secret'].map(async (name) => (await stat(at(name))).mode & 0o777));
  expect(modes).toEqual([0o600, 0o644, 0o600]);
  expect(await readFile(at('secret'), 'hex')).toBe('c3a93d70e47373');
});

test('an output that is too long to pass on fails only what reads it', async () => {
  const { context, run } = await startFleet({ nodes: 1 });
  const file = (content: string) => ({ template: { name: 'file', data: { path: join(context.home, 'f'), content } } });
  const readers = [file('{{ input }}'), { script: 'cat' }, { script: 'echo "$BERTH_INPUT"' }];
  const steps = [...readers, file('{{ node }}'), { script: 'true' }].flatMap((command) => [
    script('head -c 70000 /dev/zero | tr "\\0" a'),
    { commands: [command], ignoreErrors: true },
  ]);
  const { results } = await run({ steps }, 'op');
  const reasons = [2, 4, 6, 8, 10].map((number) => results.find(({ step }) => step === `step-${number}`)?.reason);
  expect(reasons).toEqual(['NoInput', 'ExitCode', 'NoInput', '', '']);
});
