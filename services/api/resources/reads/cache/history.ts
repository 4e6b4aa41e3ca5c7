// The recent changes to one kind, and the revisions by which clients name a place among them.
import { BerthError, invalid } from '../../../../../libs/basics/errors/berth-error.ts';
import { quote } from '../../../../../libs/basics/text/wording.ts';
import type { AnyObject } from '../../../../../libs/model/resources/kinds.ts';
import type { Labels } from '../../../../../libs/model/resources/selectors.ts';

export interface HistoryLimits {
  readonly changes: number;
  readonly bytes: number;
}

const HISTORY_LIMITS: HistoryLimits = { changes: 50_000, bytes: 32 * 2 ** 20 };
/** History is trimmed only once it is this far over a limit, which keeps the cost of each change constant. */
const TRIM_FACTOR = 1.25;

/** One state of an object. A pod is assembled only if someone asks for it. */
export interface CachedObject {
  readonly uid: string;
  readonly labels: Labels;
  /** Of a pod. Empty until it is placed. */
  readonly node?: string;
  /** About its stored size. */
  readonly bytes: number;
  object(): AnyObject;
}

/**
 * A place in a kind's history. A transaction may change many objects under one revision, and a stream may break between
 * two of them, so `index` says which change of that revision came last. It is Infinity after the whole revision.
 */
export interface Cursor {
  readonly revision: bigint;
  readonly index: number;
}

export interface ObjectChange extends Cursor {
  readonly key: string;
  readonly previous: CachedObject | undefined;
  readonly next: CachedObject | undefined;
}

export const endOf = (revision: bigint): Cursor => ({ revision, index: Infinity });

/** "42" for the end of a revision, and "42.3" for a place within it. */
export function formatCursor({ revision, index }: Cursor): string {
  return index === Infinity ? `${revision}` : `${revision}.${index}`;
}

export function parseCursor(text: string): Cursor {
  const [, revision, index = Infinity] = /^(\d{1,20})(?:\.(\d{1,9}))?$/.exec(text) ?? [];
  if (revision === undefined) invalid(`${quote(text)} is not a revision that a list or a watch gave`);
  return { revision: BigInt(revision), index: Number(index) };
}

/** The last revision of which a reader at this cursor has seen all. */
export function completedAt({ revision, index }: Cursor): bigint {
  return index === Infinity ? revision : revision - 1n;
}

export function expired(cursor: Cursor): BerthError {
  return new BerthError('OutOfRange', `revision ${formatCursor(cursor)} has expired; list again`);
}

export function bytesOf({ previous, next }: ObjectChange): number {
  return Math.max(previous?.bytes ?? 0, next?.bytes ?? 0);
}

export interface History {
  /** The changes of one revision, in order. */
  append(changes: readonly ObjectChange[]): void;
  /** Notes that the revisions between the two were not seen, though the state is the same at both. */
  skip(from: bigint, to: bigint): void;
  /** Whether `after` gives all that was seen since the cursor. */
  reaches(cursor: Cursor): boolean;
  /** Whether the state at the cursor is known too. */
  covers(cursor: Cursor): boolean;
  after(cursor: Cursor): ObjectChange[];
}

/** It begins with the state at `start`. */
export function createHistory(start: bigint, limits = HISTORY_LIMITS): History {
  let oldest = endOf(start);
  let changes: ObjectChange[] = [];
  let bytes = 0;
  let gaps: { readonly from: bigint; readonly to: bigint }[] = [];

  const isAfter = (a: Cursor, b: Cursor): boolean =>
    a.revision > b.revision || (a.revision === b.revision && a.index > b.index);

  function trim(): void {
    let dropped = 0;
    for (const change of changes) {
      if (changes.length - dropped <= limits.changes && bytes <= limits.bytes) break;
      bytes -= bytesOf(change);
      oldest = { revision: change.revision, index: change.index };
      dropped++;
    }
    changes = changes.slice(dropped);
    gaps = gaps.filter(({ to }) => to >= oldest.revision);
  }

  return {
    append(added) {
      for (const change of added) {
        changes.push(change);
        bytes += bytesOf(change);
      }
      if (changes.length > TRIM_FACTOR * limits.changes || bytes > TRIM_FACTOR * limits.bytes) trim();
    },
    skip: (from, to) => void gaps.push({ from, to }),
    reaches: (cursor) => !isAfter(oldest, cursor),
    covers: (cursor) =>
      !isAfter(oldest, cursor) && !gaps.some(({ from, to }) => cursor.revision > from && isAfter(endOf(to), cursor)),
    after: (cursor) => changes.slice(changes.findLastIndex((change) => !isAfter(change, cursor)) + 1),
  };
}
