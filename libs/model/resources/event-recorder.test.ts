import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { startTestServices } from '../../../test/support/services.ts';
import { startEventRecorder } from './event-recorder.ts';
import { kinds } from './kinds.ts';
import { listAll } from './list-all.ts';
import { newMetadata, timestamp } from './metadata.ts';
import { putObject } from './object-operations.ts';

test('an event is stored only in the namespace that it happened in, and survives a change to that', async () => {
  const { store } = await startTestServices();
  const save = (name, more = {}) =>
    store.write([putObject(create(kinds.Namespace.schema, { metadata: { ...newMetadata({ name }), ...more } }))]);
  await save('open');
  await save('going', { deletionTimestamp: timestamp() });
  let flush: () => Promise<void>;
  const term = {
    addWorkerLoop(_name, _periodMs, work) {
      flush = work;
    },
  };
  let changed: Promise<unknown>;
  async function commit(...call) {
    changed ??= store.getObject(kinds.Namespace, 'open').then((open) => store.write([putObject(open)]));
    await changed;
    return store.commit(...call);
  }
  const record = startEventRecorder(term, { ...store, commit }, 'test');
  for (const namespace of ['open', 'open', 'going', 'gone', 'taken-since']) {
    record({
      about: { kind: 'Pod', namespace, name: 'web', uid: 'u' },
      type: 'Normal',
      reason: 'Started',
      message: '',
    });
  }
  const recordedMs = Date.now();
  await expect.poll(Date.now).toBeGreaterThan(recordedMs);
  await save('taken-since');
  await flush();
  await flush();
  const events = await listAll(store, kinds.Event);
  expect(events.map(({ metadata, count }) => [metadata.namespace, count])).toEqual([['open', 2]]);
});

test("a confidential event's name cannot be worked out from its message, and its repeats still count as one", async () => {
  const { store } = await startTestServices();
  await store.write([putObject(create(kinds.Namespace.schema, { metadata: newMetadata({ name: 'default' }) }))]);
  const about = { kind: 'Node', namespace: '', name: 'n1', uid: 'u' };
  async function recordTwice(event) {
    const loops = [];
    const record = startEventRecorder({ addWorkerLoop: (_name, _periodMs, work) => loops.push(work) }, store, 'test');
    for (const _ of [1, 2]) record({ about, type: 'Normal', message: 'login --password hunter2', ...event });
    await loops[0]();
  }
  for (const _leader of [1, 2]) {
    await recordTwice({ reason: 'Open' });
    await recordTwice({ reason: 'Hidden', isConfidential: true });
  }
  const events = await listAll(store, kinds.Event);
  expect(events.map(({ reason, count }) => `${reason} x${count}`).sort()).toEqual([
    'Hidden x2',
    'Hidden x2',
    'Open x4',
  ]);
});
