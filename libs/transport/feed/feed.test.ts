import { create, fromBinary } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { BatchSchema, SyncResponseSchema } from '../../../gen/berth/internal/v1/feed_pb.ts';
import { closing, following, testLog as log } from '../../../test/support/services.ts';
import { toBinary } from '../../basics/codec/codec.ts';
import { type Bus, MESSAGE_MAX_BYTES } from '../bus/bus.ts';
import { seededRandom, withFaults } from '../bus/faulty-bus.fixture.ts';
import { createMemoryBus } from '../bus/memory-bus.ts';
import { createFeedFollower } from './feed-follower.ts';
import { createFeedSource, type FeedEntry, type FeedSourceOptions } from './feed-source.ts';
import { createInformer } from './informer.ts';

const entry = (key: string, revision: number, text = ''): FeedEntry => ({
  key,
  revision: BigInt(revision),
  value: Buffer.from(text),
  deleted: text === '',
});

async function setUp(bus: Bus = closing(createMemoryBus({ log }))) {
  const open = (options: Partial<FeedSourceOptions<FeedEntry>> = {}) =>
    createFeedSource({ bus, subject: 'feed', term: 1n, revision: 0n, ...options });
  const rig = { bus, open, source: open(), syncs: 0 };
  const client = {
    async *sync({ term = 0n, revision = 0n }) {
      rig.syncs++;
      for (const part of rig.source.sync({ term, revision })) yield create(SyncResponseSchema, part);
    },
  };
  const informer = createInformer(
    (sink) => createFeedFollower({ bus, subject: 'feed', feed: '', client, sink, log }),
    ({ value }) => Buffer.from(value).toString(),
  );
  await following(informer);
  return Object.assign(rig, { informer, syncs: 0 });
}

test('a follower that has caught up needs only the bus', async () => {
  const rig = await setUp();
  rig.source.append([entry('a', 1, 'one'), entry('b', 2, 'two')]);
  rig.source.append([entry('a', 5)]);
  await rig.bus.flush();
  expect([Object.fromEntries(rig.informer.items), rig.syncs]).toEqual([{ b: 'two' }, 0]);
});

test('a listener never sees half of a transaction', async () => {
  const { source, informer } = await setUp();
  const sizes: number[] = [];
  informer.onChange(() => sizes.push(informer.items.size));
  source.append([entry('a', 1, 'x'), entry('b', 1, 'x')]);
  await informer.reach(1n);
  expect(sizes).toEqual([2, 2]);
});

test('a watch from a revision gets just the later changes, until history has moved on', async () => {
  const source = (await setUp()).open({ subject: 'other', historyMaxBytes: 400 });
  const from = (revision: bigint) =>
    [...source.sync({ term: 1n, revision })].map((part) => [part.whole, part.entries?.length]);
  for (let revision = 1; revision <= 50; revision++) source.append([entry(`k${revision % 20}`, revision, 'x')]);
  expect([from(47n), from(50n), from(3n)]).toEqual([[[false, 3]], [[false, 0]], [[true, 20]]]);
});

test('batches stay under the limit, and an entry too large for the bus still arrives', async () => {
  const { bus, source, informer } = await setUp();
  const counts: number[] = [];
  bus.subscribe('feed', ({ data }) => void counts.push(fromBinary(BatchSchema, data).entries.length));
  const third = 'x'.repeat(MESSAGE_MAX_BYTES / 3);
  source.append([entry('a', 1, third), entry('b', 2, third), entry('c', 3, third), entry('d', 4, third.repeat(4))]);
  await expect.poll(() => informer.items.size).toBe(4);
  expect(counts).toEqual([2, 1, 0]);
});

test('a new leader replaces what is held, and the former one is no longer heard', async () => {
  const rig = await setUp();
  const former = rig.source;
  former.append([entry('a', 1, 'old')]);
  await rig.informer.reach(1n);
  rig.source = rig.open({ term: 2n, revision: 1n, initial: [entry('b', 1, 'new')] });
  rig.source.beat();
  await expect.poll(() => rig.informer.position().term).toBe(2n);
  former.append([entry('c', 2, 'late')]);
  await rig.bus.flush();
  expect(Object.fromEntries(rig.informer.items)).toEqual({ b: 'new' });
});

test.each([1, 2, 3])(
  'on a faulty bus a follower never steps back, and ends equal to its source (seed %i)',
  async (seed) => {
    const bus = withFaults(closing(createMemoryBus({ log })), { seed, rate: 0.2 });
    const { source, informer } = await setUp(bus);
    const random = seededRandom(seed);
    const backwards: string[] = [];
    informer.onChange((key, next, previous) => Number(next) < Number(previous) && backwards.push(key));
    for (let revision = 1; revision <= 300; revision++) {
      source.append([entry(`k${Math.floor(random() * 10)}`, revision, random() < 0.2 ? '' : `${revision}`)]);
      await bus.flush();
    }
    const truth = Object.fromEntries(
      [...source.entries].map(([key, { value }]) => [key, Buffer.from(value).toString()]),
    );
    await expect.poll(() => source.beat() ?? Object.fromEntries(informer.items)).toEqual(truth);
    expect(backwards).toEqual([]);
    expect(Math.min(...Object.values(bus.faults))).toBeGreaterThan(20);
  },
);

test('a follower that a false batch has put ahead of its source finds its way back', async () => {
  const { bus, source, informer } = await setUp();
  source.append([entry('a', 1, 'true')]);
  bus.publish('feed', toBinary(BatchSchema, { term: 1n, revision: 999n, entries: [entry('a', 999, 'false')] }));
  await bus.flush();
  expect(informer.items.get('a')).toBe('false');
  const beatAndLook = () => {
    source.beat();
    return informer.items.get('a');
  };
  await expect.poll(beatAndLook).toBe('true');
});

test('a new follower can be given the oldest state that is held, and the changes since', async () => {
  const initial = [entry('a', 1, 'old'), entry('b', 2, 'kept')];
  const source = (await setUp()).open({ subject: 'other', revision: 2n, initial });
  source.append([entry('a', 3, 'new'), entry('c', 3, 'added'), entry('a', 4)]);
  expect([...source.sync({ term: 0n, revision: 0n, withHistory: true })]).toMatchObject([
    { whole: true, revision: 2n, entries: initial.toReversed() },
    { whole: false, revision: 4n, entries: [{ key: 'a' }, { key: 'c' }, { key: 'a', deleted: true }] },
  ]);
});
