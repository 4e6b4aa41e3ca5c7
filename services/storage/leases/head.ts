import { create } from '@bufbuild/protobuf';
import { type Head, HeadSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { AcquireLeaseResponseSchema, ReleaseLeaseResponseSchema } from '../../../gen/berth/v1/lease_service_pb.ts';
import { createLimiter } from '../../../libs/basics/async/limiter.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { BerthError, hasCode, messageOf, refuse } from '../../../libs/basics/errors/berth-error.ts';
import type { LeaseClient } from '../../../libs/transport/manager/election.ts';
import type { Backend, BackendWrites } from '../backends/backend.ts';

/** Raise it when an older release could misread what this one stores. */
export const FORMAT_VERSION = 2;
const FIRST_RELEASED_FORMAT = 2;

/** Storage renews others' leases only in this first part of its own lease. That is time for two renewals of the head. */
const RENEWING_FRACTION = 0.4;

/**
 * The head key is both storage's own lease and the guard on every write. A replica takes over by moving it, after
 * which no write by the last leader can land, however late it arrives.
 */
export interface StoreHead {
  /** For storage's manager. The other services' leases are ordinary keys, kept by the leader. */
  readonly leases: LeaseClient;
  revision(): bigint;
  /** Whether no other replica can have taken over yet, so that reading from memory is safe. */
  isSurelyLeading(term: bigint): boolean;
  /** Stricter than `isSurelyLeading`, so that a successor knows by when this replica stopped renewing leases. */
  mayRenewLeases(): boolean;
  /** The latest time at which the previous leader can have renewed a lease. */
  formerRenewalsEndedAtMs(): number;
  /** After any failure but a full store the term is over, since memory may no longer match the disk. */
  commit(term: bigint, revision: bigint, writes: BackendWrites): Promise<void>;
}

interface HeadReading {
  readonly head: Head;
  readonly bytes: Uint8Array | undefined;
}

export async function readHead(backend: Backend): Promise<HeadReading> {
  const bytes = await backend.readHead();
  const head = bytes ? fromBinary(HeadSchema, bytes) : create(HeadSchema);
  if (head.formatVersion <= FORMAT_VERSION) return { head, bytes };
  const versions = `format version ${head.formatVersion}, and this Berth reads up to version ${FORMAT_VERSION}`;
  refuse(`the store at ${backend.location} has ${versions}; upgrade Berth to open it`);
}

async function readUsableHead(backend: Backend, keyCheck: Uint8Array): Promise<HeadReading> {
  const observed = await readHead(backend);
  if (observed.bytes === undefined) return observed;
  const { formatVersion, restoring, keyCheck: stored } = observed.head;
  const store = `the store at ${backend.location}`;
  if (formatVersion < FIRST_RELEASED_FORMAT) {
    refuse(`${store} has format version ${formatVersion}; open it once with Berth 0.1`);
  }
  if (restoring) refuse(`${store} holds part of a backup; if "berth restore" is not still running, run it again`);
  if (Buffer.compare(stored, keyCheck) === 0) return observed;
  refuse(
    `${store} belongs to another cluster, or its keys were replaced: it is encrypted with other keys than these. ` +
      'Put its cluster.keys in the home folder, name that file with --keys, or restore a backup',
  );
}

export async function openHead(backend: Backend, ttlMs: number, keyCheck: Uint8Array): Promise<StoreHead> {
  let seen = await readUsableHead(backend, keyCheck);
  let seenSinceMs = performance.now();
  let leading = false;
  let confirmedAtMs = 0;
  let formerRenewalsEndedAtMs = 0;
  let wasFull = false;
  let triedBeat = 0n;
  const oneAtATime = createLimiter(1);

  async function move(change: Partial<Head>, writes: BackendWrites = new Map()): Promise<boolean> {
    // Each attempt writes a different head. A copy of a refused write may land late, and must not be taken for this one.
    triedBeat = (triedBeat > seen.head.beat ? triedBeat : seen.head.beat) + 1n;
    const head = { ...seen.head, ...change, keyCheck, formatVersion: FORMAT_VERSION, beat: triedBeat };
    const bytes = toBinary(HeadSchema, head);
    const sentAtMs = performance.now();
    try {
      leading = await backend.commit(seen.bytes, bytes, writes);
    } catch (cause) {
      if (hasCode(cause, 'ResourceExhausted')) throw cause;
      leading = false;
      throw new BerthError('Unavailable', `cannot write to ${backend.location}: ${messageOf(cause)}`, { cause });
    }
    if (leading) {
      seen = { head, bytes };
      confirmedAtMs = sentAtMs;
    }
    return leading;
  }

  /** A full store refuses the write. Its refusal still proves that the head is ours, so reads can go on. */
  async function renew(): Promise<boolean> {
    const sentAtMs = performance.now();
    try {
      return await move({});
    } catch (error) {
      if (!hasCode(error, 'ResourceExhausted')) throw error;
      confirmedAtMs = sentAtMs;
      return true;
    }
  }

  /** Whether the holder may have renewed since the last read. While the store is full, a renewal leaves no trace. */
  async function mayHaveRenewed(latest: Head): Promise<boolean> {
    const hasMoved = latest.beat !== seen.head.beat;
    const untilNow = wasFull;
    wasFull = !hasMoved && (await backend.isFull());
    return hasMoved || wasFull || untilNow;
  }

  async function acquire(holder: string, seat: string): Promise<boolean> {
    if (leading && seen.head.holder === holder) return backend.exclusive || renew();
    leading = false;
    const latest = await readUsableHead(backend, keyCheck);
    if (await mayHaveRenewed(latest.head)) seenSinceMs = performance.now();
    seen = latest;
    const vacant = backend.exclusive || seen.head.holder === '' || (seat !== '' && seen.head.seat === seat);
    // The same replica, whose term ended with a write of unknown outcome, need not wait for itself.
    const ours = seen.head.holder.split('/')[0] === holder.split('/')[0];
    if (!vacant && !ours && performance.now() - seenSinceMs < ttlMs) return false;
    formerRenewalsEndedAtMs = vacant || ours ? performance.now() : seenSinceMs + RENEWING_FRACTION * ttlMs;
    return move({ term: seen.head.term + 1n, holder, seat });
  }

  const holds = (term: bigint | undefined): boolean => leading && seen.head.term === term;

  return {
    leases: {
      acquireLease: ({ holder = '', seat = '' }) =>
        oneAtATime(async () => {
          const acquired = await acquire(holder, seat);
          return create(AcquireLeaseResponseSchema, { acquired, holder: seen.head.holder, term: seen.head.term });
        }),
      releaseLease: ({ fence }) =>
        oneAtATime(async () => {
          try {
            if (holds(fence?.term)) await move({ holder: '', seat: '' });
          } finally {
            leading = false;
          }
          return create(ReleaseLeaseResponseSchema);
        }),
    },
    revision: () => seen.head.revision,
    isSurelyLeading: (term) => holds(term) && (backend.exclusive || performance.now() - confirmedAtMs < ttlMs),
    mayRenewLeases: () => backend.exclusive || performance.now() - confirmedAtMs < RENEWING_FRACTION * ttlMs,
    formerRenewalsEndedAtMs: () => formerRenewalsEndedAtMs,
    commit: (term, revision, writes) =>
      oneAtATime(async () => {
        if (holds(term) && (await move({ revision }, writes))) return;
        throw new BerthError('Unavailable', 'this storage replica no longer leads');
      }),
  };
}
