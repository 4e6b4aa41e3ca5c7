import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { expect, onTestFinished, test, vi } from 'vitest';
import { PersistentVolumeSchema } from '../../../../gen/berth/v1/volume_pb.ts';
import { createKeyedLimiter } from '../../../../libs/basics/async/limiter.ts';
import { createDeferred } from '../../../../libs/basics/async/wait.ts';
import { temporaryFolder } from '../../../../test/support/services.ts';
import { stampOf } from '../capture/captures.ts';
import type { DiskContext } from '../context.ts';
import { requestBlocks } from '../transfer/blocks/requests.ts';
import type { ByteSpan } from '../transfer/blocks/spans.ts';
import { PeerLink } from '../transfer/network/link.ts';
import { noProgress, receiveChanges } from '../transfer/pass.ts';
import { Draft } from './draft.ts';
import { askForChanges, confirm, poll } from './primary-link.ts';
import { savedLogsIn } from './saved-logs.ts';
import { serveReplicas } from './serve.ts';
import { createSources } from './sources.ts';

const [BLOCK_BYTES, IMAGE_BYTES] = [8192, 2 ** 21];

/** A primary whose image is a buffer and whose clone is a plain file, so that this needs no root. */
async function startPrimary() {
  const folder = await temporaryFolder();
  const [clone, image] = [join(folder, 'clone'), randomBytes(IMAGE_BYTES)];
  fs.writeFileSync(clone, image);
  let written: ByteSpan[] = [];
  let wasCutShort = false;
  const copies = ['b', 'c'].map((node) => ({ role: 'Replica', id: `on ${node}`, allocation: { node } }));
  const allocation = { node: 'a' };
  const spec = { allocation, dataGeneration: 2, copies: [...copies, { role: 'Clone', allocation }] };
  const captures = {
    isUnchanged: async () => written.length === 0,
    async capture() {
      const [since, changed] = [await stampOf(clone), wasCutShort ? undefined : written];
      [written, wasCutShort] = [[], false];
      fs.writeFileSync(clone, image, { flag: 'r+' });
      return [{ clone, bytes: IMAGE_BYTES, changed, since, stamp: await stampOf(clone) }];
    },
  };
  const context = {
    node: 'a',
    signal: new AbortController().signal,
    wanted: () => ({ volumes: new Map([['db', create(PersistentVolumeSchema, { spec })]]) }),
    usersOf: () => [],
    leases: { isGuarded: vi.fn(() => true), isSuperseded: vi.fn(() => false) },
    copies: {
      records: new Map([['db', { id: 'db', stage: 'ready', generation: 2, bytes: IMAGE_BYTES }]]),
      withLock: createKeyedLimiter(1).run,
      captures: { ...captures, dataSpans: async () => [{ offset: 0, length: IMAGE_BYTES }] },
    },
  } as unknown as DiskContext;
  const options = { sources: createSources(context, savedLogsIn(folder)), paceBulk: async () => {} };

  function write(...blocks: number[]): void {
    for (const block of blocks) randomBytes(BLOCK_BYTES).copy(image, block * BLOCK_BYTES);
    written.push(...blocks.map((block) => ({ offset: block * BLOCK_BYTES, length: BLOCK_BYTES })));
  }

  async function replicaOn(node: string) {
    const server = createServer({ noDelay: true }, (socket) => {
      const served = new PeerLink(socket);
      serveReplicas(context, options, served, node).catch((error) => served.fail(error));
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const link = new PeerLink(connect({ port: server.address().port, host: '127.0.0.1', noDelay: true }));
    onTestFinished(() => void [link.stream.destroy(), server.close()]);
    const draft = new Draft(join(folder, node));
    fs.writeFileSync(draft.file, Buffer.alloc(IMAGE_BYTES));
    const identity = () => ({ volume: 'db', id: `on ${node}`, generation: 2, since: draft.version });
    async function ask() {
      const [changes] = (await askForChanges(link, [identity()], { isFresh: true })).answers;
      // Listing the draft's own extents needs a file system that has them.
      await draft.take({ ...changes, kind: changes.kind === 'unknown' ? 'coarse' : changes.kind });
      return changes.kind;
    }
    async function fetch(holdMs = 0) {
      const progress = noProgress();
      const request = () => ({ replica: identity(), holdMs });
      const fetching = { bytesPerSecond: () => 0, pace: async () => {}, progress: () => progress, request };
      for (const list of ['backlog', 'pending'] as const) await draft.fetch(list, link, fetching);
      return progress.sentBytes;
    }
    const isEqual = () => fs.readFileSync(draft.file).equals(image);
    return { link, identity, ask, fetch, isEqual, confirm: () => confirm(link, [identity()]) };
  }

  function cutShort(): void {
    wasCutShort = true;
  }

  return { context, options, write, cutShort, replicaOn };
}

test('no version is given to other data after a capture has been cut short', async () => {
  const { write, cutShort, replicaOn } = await startPrimary();
  const [away, following] = [await replicaOn('b'), await replicaOn('c')];
  await following.ask();
  await following.confirm();
  write(1);
  await away.ask();
  expect(await away.confirm()).toBe(true);
  cutShort();
  for (const block of [2, 3]) {
    write(block);
    await following.ask();
  }
  expect(await following.confirm()).toBe(true);
  expect([await away.confirm(), await away.ask()]).toEqual([false, 'unknown']);
});

test('the log is kept for a replica that is being built, while another follows', async () => {
  const { write, replicaOn, options } = await startPrimary();
  const [building, following] = [await replicaOn('b'), await replicaOn('c')];
  await building.ask();
  options.sources.of('db').holds.clear();
  for (const block of [1, 2, 3]) {
    write(block);
    await following.ask();
  }
  await following.confirm();
  expect(await building.ask()).toBe('exact');
});

test('only the listed replica of the present generation is served, and only while the lease is enforced', async () => {
  const { context, replicaOn } = await startPrimary();
  const [b, stranger] = [await replicaOn('b'), await replicaOn('d')];
  await b.ask();
  const others = [{ id: 'on c' }, { generation: 1 }, { volume: 'another' }];
  const { answers } = await poll(
    b.link,
    [{}, ...others].map((each) => ({ ...b.identity(), ...each })),
  );
  expect(answers).toMatchObject([{ isSame: true }, ...others.map(() => ({ code: 'Aborted' }))]);
  expect((await poll(stranger.link, [b.identity()])).answers).toMatchObject([{ code: 'Aborted' }]);

  const greedy = await replicaOn('c');
  const request = { replica: greedy.identity(), spans: [{ offset: 0, length: 2 ** 50 }], isBulk: true };
  await expect(requestBlocks(greedy.link, request).next()).rejects.toThrow('too much at once');

  vi.mocked(context.leases.isSuperseded).mockReturnValueOnce(true);
  await expect(b.confirm()).rejects.toThrow('no longer the primary');
  vi.mocked(context.leases.isGuarded).mockReturnValue(false);
  await expect(b.fetch()).rejects.toThrow('not enforced');
});

test('a replica that is overtaken is told so, and is then sent only the scattered blocks that changed', async () => {
  const { write, replicaOn, options } = await startPrimary();
  const [slow, quick] = [await replicaOn('b'), await replicaOn('c')];
  await slow.ask();
  const scattered = Array.from({ length: 100 }, (_, index) => 2 * index);
  write(...scattered);
  options.sources.of('db').holds.clear();
  await quick.ask();
  expect(await slow.fetch()).toBe(IMAGE_BYTES);
  expect(await slow.confirm()).toBe(false);
  await quick.confirm();

  write(1);
  await slow.ask();
  // As a long pass does, before it knows that it will end soon.
  expect(await slow.confirm()).toBe(true);
  const askedAtMs = performance.now();
  expect(await slow.fetch(5_000)).toBe(101 * BLOCK_BYTES);
  expect(Math.max(...options.sources.of('db').holds.values())).toBeGreaterThan(askedAtMs + 5_000);
  expect(slow.isEqual()).toBe(true);
  // This time it has asked for the next capture to wait.
  write(3);
  const asking = quick.ask();
  await poll((await replicaOn('c')).link, []);
  expect(await slow.confirm()).toBe(true);
  await asking;
  await quick.fetch();
  expect([await quick.confirm(), quick.isEqual()]).toEqual([true, true]);
});

test('a list of changes is refused once it is too long', async () => {
  const value = { spans: [{ offset: 0, length: 1 }], paths: ['file'], readOnly: [] };
  const endless = { receive: async () => ({ value }) } as unknown as PeerLink;
  await expect(receiveChanges(endless, 10)).rejects.toThrow('too many changes');
});

test('a volume whose lock is long held delays no poll, and a replica in the middle of a pass holds no lock', async () => {
  const { context, replicaOn } = await startPrimary();
  const b = await replicaOn('b');
  await b.ask();
  const [taken, exported] = [createDeferred(), createDeferred()];
  void context.copies.withLock('db', () => {
    taken.resolve();
    return exported.promise;
  });
  await taken.promise;
  expect((await poll(b.link, [b.identity()])).answers).toMatchObject([{ isSame: true }]);
  await b.fetch();
  expect([await b.confirm(), b.isEqual()]).toEqual([true, true]);
  exported.resolve();
});
