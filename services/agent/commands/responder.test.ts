import { readdir, rm, utimes, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { create, fromBinary } from '@bufbuild/protobuf';
import { expect, onTestFinished, test, vi } from 'vitest';
import {
  AttemptOrderSchema,
  type AttemptReport,
  AttemptReportSchema,
} from '../../../gen/berth/internal/v1/commands_pb.ts';
import { createDeferred } from '../../../libs/basics/async/wait.ts';
import { closing, temporaryFolder, testLog } from '../../../test/support/services.ts';
import { openJournal } from './journal.ts';
import { outcomeOf } from './outcome.ts';
import { type AttemptTask, createResponder } from './responder.ts';

const attempt = { operation: crypto.randomUUID(), step: 's', number: 1 };
const DONE = outcomeOf({ phase: 'Succeeded' });

async function startResponder(folder: string) {
  const reports: AttemptReport[] = [];
  const bus = { publish: (_subject: string, data: Uint8Array) => reports.push(fromBinary(AttemptReportSchema, data)) };
  const execute = vi.fn(async (_assignment: AttemptTask) => DONE);
  const responder = closing(
    createResponder({ bus, node: 'n', log: testLog, journal: await openJournal(folder), execute }),
  );
  async function order(kind: object, more = {}) {
    await responder.receive(create(AttemptOrderSchema, { term: 2n, attempt, kind, ...more }));
    return reports.at(-1)?.state;
  }
  const ask = () => order({ case: 'ask', value: {} });
  const goAhead = (nonce: unknown, more = {}) => order({ case: 'goAhead', value: { nonce } }, more);
  return { responder, execute, order, ask, goAhead };
}

test('a go-ahead that comes again, even to a restarted agent, gets the saved result', async () => {
  const folder = await temporaryFolder();
  const first = await startResponder(folder);
  const nonce = (await first.ask())?.value;
  await Promise.all([first.goAhead(nonce), first.goAhead(nonce)]);
  await first.responder.close();
  const second = await startResponder(folder);
  expect(await second.goAhead(nonce)).toMatchObject({ value: { result: { phase: 'Succeeded' } } });
  expect([first.execute.mock.calls.length, second.execute.mock.calls.length]).toEqual([1, 0]);
});

test("a former leader's go-ahead starts nothing, nor does one that reaches a machine that has slept", async () => {
  const { ask, goAhead, execute, responder } = await startResponder(await temporaryFolder());
  const nonce = (await ask())?.value;
  await goAhead(nonce, { term: 1n });
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 7 * 86_400_000 });
  onTestFinished(() => void vi.useRealTimers());
  expect((await goAhead(nonce))?.case).toBe('ready');
  await responder.close();
  expect(execute).not.toHaveBeenCalled();
});

test('a retry never runs beside an attempt that the leader gave up on', async () => {
  const { ask, goAhead, order, execute } = await startResponder(await temporaryFolder());
  const killed = createDeferred();
  onTestFinished(() => killed.resolve());
  execute.mockImplementationOnce(() => killed.promise.then(() => DONE));
  await goAhead((await ask())?.value);
  await expect.poll(() => execute.mock.calls.length).toBe(1);
  const askRetry = async () => (await order({ case: 'ask', value: {} }, { attempt: { ...attempt, number: 2 } }))?.case;
  await ask();
  expect([await askRetry(), execute.mock.calls[0]?.[0].signal.aborted]).toEqual(['running', true]);
  killed.resolve();
  await expect.poll(askRetry).toBe('ready');
});

test('nothing starts that cannot be journalled', async () => {
  const folder = join(await temporaryFolder(), 'journal');
  const { ask, goAhead, execute } = await startResponder(folder);
  await rm(folder, { recursive: true });
  await writeFile(folder, 'in the way');
  await goAhead((await ask())?.value);
  await expect.poll(ask).toMatchObject({ value: { result: { phase: 'Failed', reason: 'JournalFailed' } } });
  expect(execute).not.toHaveBeenCalled();
});

test.for([{ operation: '../../x' }, { step: '../s' }, { step: 'a.b' }, { number: -1 }])(
  'an attempt with %o never becomes the name of a file',
  async (bad) => {
    const { order } = await startResponder(await temporaryFolder());
    await expect(order({ case: 'ask', value: {} }, { attempt: { ...attempt, ...bad } })).rejects.toThrow('malformed');
  },
);

test('the journal drops old entries, but never one that has not ended', async () => {
  const folder = await temporaryFolder();
  const journal = await openJournal(folder);
  await Promise.all([journal.begin('open'), journal.end('old', DONE), journal.end('new', DONE)]);
  for (const file of ['open.started', 'old.ended']) await utimes(join(folder, file), 1, 1);
  await journal.prune({ ageMaxMs: 3_600_000, filesMax: 10, bytesMax: 1e6 });
  expect((await readdir(folder)).sort()).toEqual(['id', 'new.ended', 'open.started']);
  expect((await openJournal(folder)).interrupted).toEqual(['open']);
});
