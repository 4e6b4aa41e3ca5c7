import { create, fromBinary } from '@bufbuild/protobuf';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import {
  PodReportSchema,
  PodSnapshotSchema,
  type StatusReport,
  StatusReportSchema,
} from '../../../gen/berth/internal/v1/node_pb.ts';
import { createMemoryBus } from '../../../libs/transport/bus/memory-bus.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';
import { closing, testLog } from '../../../test/support/services.ts';
import { createSnapshotApplier, isNewer, NO_SNAPSHOT } from './snapshots.ts';
import { createStatusReporter } from './status-reporter.ts';

test('however snapshots are repeated and reordered, each one applied is newer and the last is the newest', async () => {
  const version = fc.record({
    term: fc.bigInt(1n, 3n),
    revision: fc.bigInt(1n, 9n),
    oversized: fc.boolean(),
    pause: fc.boolean(),
  });
  const property = fc.asyncProperty(fc.array(version, { minLength: 1 }), async (heard) => {
    const { term, revision } = heard.reduce((best, next) => (isNewer(next, best) ? next : best));
    const applied = [NO_SNAPSHOT];
    const applier = createSnapshotApplier({
      applied: NO_SNAPSHOT,
      fetchWhole: async () => create(PodSnapshotSchema, { term, revision }),
      apply: async (snapshot) => void applied.push(snapshot.oversized ? NO_SNAPSHOT : snapshot),
    });
    const received: Promise<void>[] = [];
    for (const each of heard) {
      received.push(applier.receive(create(PodSnapshotSchema, each)));
      if (each.pause) await Promise.resolve();
    }
    await Promise.all(received);
    expect(applied.slice(1).every((next, index) => isNewer(next, applied[index]))).toBe(true);
    expect(applier.applied()).toEqual({ term, revision });
  });
  await fc.assert(property, { seed: 1 });
});

test('a snapshot that could not be saved is not claimed, so it is taken when it comes again', async () => {
  const outcomes = [() => Promise.reject(new Error('disk full')), () => Promise.resolve()];
  const applier = createSnapshotApplier({
    applied: NO_SNAPSHOT,
    fetchWhole: async () => undefined,
    apply: () => outcomes.shift()?.(),
  });
  const snapshot = create(PodSnapshotSchema, { term: 1n, revision: 5n });
  await expect(applier.receive(snapshot)).rejects.toThrow('disk full');
  expect(applier.applied()).toEqual(NO_SNAPSHOT);
  await applier.receive(snapshot);
  expect(applier.applied().revision).toBe(5n);
});

test('an unanswered report is sent again with the latest news, in batches that fit the bus', async () => {
  const bus = closing(createMemoryBus({ log: testLog }));
  const reporter = createStatusReporter(
    { bus, node: 'n1', boot: 1n },
    { log: testLog, signal: new AbortController().signal },
  );
  const report = (uid: number, phase: string) =>
    reporter.report(create(PodReportSchema, { uid: String(uid), status: { phase, message: 'x'.repeat(10_000) } }));
  const heard: StatusReport[] = [];
  bus.subscribe(subjects.node('n1', 'status'), ({ data, respond }) => {
    if (heard.push(fromBinary(StatusReportSchema, data)) === 1) report(0, 'Failed');
    else respond(new Uint8Array());
  });
  for (let uid = 0; uid < 100; uid++) report(uid, 'Running');
  await reporter.flushed();

  const stored = heard.slice(1).flatMap(({ pods }) => pods.map(({ status }) => status?.phase));
  expect(stored).toEqual(['Failed', ...Array(99).fill('Running')]);
  expect(heard.map(({ sequence }) => sequence)).toEqual(heard.map((_, index) => index + 1));
});

test('a snapshot that arrived while another failed to be saved is taken when it comes again', async () => {
  let isFull = true;
  const applier = createSnapshotApplier({
    applied: { term: 0n, revision: 0n },
    fetchWhole: async () => undefined,
    async apply() {
      if (isFull) throw new Error('no space left');
    },
  });
  const [first, second] = [1n, 2n].map((revision) => create(PodSnapshotSchema, { term: 1n, revision }));
  const failing = applier.receive(first);
  await Promise.allSettled([failing, applier.receive(second)]);
  isFull = false;
  await applier.receive(second);
  expect(applier.applied()).toEqual({ term: 1n, revision: 2n });
});
