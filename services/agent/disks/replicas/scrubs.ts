// A scrub compares a whole replica with its primary's clone, a few mebibytes at a time, while both go on changing.
import { sleep } from '../../../../libs/basics/async/wait.ts';
import { errnoOf } from '../../../../libs/basics/errors/berth-error.ts';
import { BlockReader, hashesOf, withReader } from '../transfer/blocks/block-reader.ts';
import { requestBlocks } from '../transfer/blocks/requests.ts';
import { type ByteSpan, bytesIn, merged, piecesOf } from '../transfer/blocks/spans.ts';
import { PeerError, type PeerLink } from '../transfer/network/link.ts';
import { createPacer } from '../transfer/pass.ts';
import { COMPARED_BYTES, requestBytesAt } from './draft.ts';
import { confirm, withLink } from './primary-link.ts';
import type { Replica, ReplicaContext } from './replica.ts';

/** Scrubs get this share of the node's cap on rebuilds. */
const BANDWIDTH_SHARE = 0.25;
const LOOK_PERIOD_MAX_MS = 60_000;
/** A step waits this long, this many times, for the replica to be at its primary's version. Then others get a turn. */
const STEP_RETRY = { periodMs: 100, tries: 100 };
/** No block has this hash. */
const UNREADABLE = Buffer.alloc(1);

interface ScrubOptions {
  readonly intervalMs: number;
  readonly signal: AbortSignal;
  replicas(): Replica[];
  /** Has a replica make a pass soon. */
  hasten(replica: Replica): void;
}

/** A block that this node cannot read is damaged like any other. */
async function hashesDespiteErrors(reader: BlockReader, spans: readonly ByteSpan[]): Promise<Buffer[]> {
  try {
    return await hashesOf(reader, spans);
  } catch (error) {
    if (errnoOf(error) !== 'EIO') throw error;
    if (spans.length === 1) return [UNREADABLE];
    const hashes: Buffer[] = [];
    for (const span of spans) hashes.push(...(await hashesDespiteErrors(reader, [span])));
    return hashes;
  }
}

/** Scrubs each of the node's replicas when it is due, one at a time, until `signal` aborts. */
export async function scrubReplicas(context: ReplicaContext, options: ScrubOptions): Promise<void> {
  const { copies, wholeCopies, log } = context;
  const { intervalMs, signal } = options;
  const bytesPerSecond = context.rebuildBandwidth * BANDWIDTH_SHARE;
  const pace = createPacer(bytesPerSecond, signal);

  function isDue({ files: { whole }, record, fence, failed }: Replica): boolean {
    if (!whole || !record || fence || failed) return false;
    // A wall clock that was set back must not put scrubs off.
    return whole.scrub.offset > 0 || Math.abs(Date.now() - whole.scrub.sinceMs) >= intervalMs;
  }

  /** With the replica's lock held. Returns how many bytes it compared, or undefined if it has to wait. */
  async function step(link: PeerLink, replica: Replica): Promise<number | undefined> {
    const { files, record, uid } = replica;
    const { whole } = files;
    if (!whole || !record || !files.isSettled || files.draft || whole.scrub.damaged.length > 0) return undefined;
    const { offset, foundBytes } = whole.scrub;
    if (offset >= whole.bytes) {
      const scrub = { sinceMs: Date.now(), repairedBytes: foundBytes, offset: 0, foundBytes: 0, damaged: [] };
      wholeCopies.amend(uid, { scrub });
      await wholeCopies.flush();
      return 0;
    }
    const identity = replica.identity();
    if (!(await confirm(link, [identity]))) return undefined;
    // Blocks that the clone has to itself would go unread, and be the image's after the next switch.
    if (offset === 0) files.forgetClone();
    const length = Math.min(requestBytesAt(bytesPerSecond), whole.bytes - offset);
    const spans = [...piecesOf([{ offset, length }], COMPARED_BYTES)];
    const hashes = await replica.onDisk(async () => {
      const { image } = await copies.directories.clones.open(record);
      return withReader(BlockReader.open(image), (reader) => hashesDespiteErrors(reader, spans));
    });
    const found: ByteSpan[] = [];
    for await (const { data, zeros } of requestBlocks(link, { spans, hashes, replica: identity, isBulk: true }))
      found.push(...data.spans, ...zeros);
    if (!(await confirm(link, [identity]))) return undefined;
    const damaged = merged(found);
    const scrub = { ...whole.scrub, offset: offset + length, foundBytes: foundBytes + bytesIn(damaged), damaged };
    wholeCopies.amend(uid, { scrub });
    if (damaged.length > 0) {
      log.warn(
        { volume: uid, offset, bytes: bytesIn(damaged) },
        'replica differs from its primary copy, and is being repaired',
      );
      options.hasten(replica);
    }
    return length;
  }

  async function scrub(link: PeerLink, replica: Replica): Promise<void> {
    for (let tries = 0; tries < STEP_RETRY.tries && isDue(replica) && !signal.aborted; tries++) {
      const startMs = performance.now();
      const bytes = replica.work ? undefined : await replica.lock(() => step(link, replica));
      if (bytes === 0) return;
      if (bytes === undefined) await sleep(STEP_RETRY.periodMs, signal);
      // Even without a cap, passes get the lock half of the time.
      else [tries] = await Promise.all([0, pace(bytes), sleep(performance.now() - startMs, signal)]);
    }
  }

  while (!signal.aborted) {
    await sleep(Math.min(intervalMs, LOOK_PERIOD_MAX_MS), signal);
    for (const replica of options.replicas().filter(isDue)) {
      await withLink(context, replica, ({ link }) => scrub(link, replica)).catch((err) => {
        const isRoutine = err instanceof PeerError && (err.code === 'Aborted' || err.code === 'Unavailable');
        log[isRoutine ? 'debug' : 'warn']({ err, volume: replica.uid }, 'scrub put off');
      });
    }
  }
}
