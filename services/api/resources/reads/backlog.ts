import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { bytesOf, type ObjectChange } from './cache/history.ts';

/** A reader with more than this waiting is slow. It is also the most that is taken at once. */
const SLOW_BYTES = 2 ** 20;
const BACKLOG_MAX = { changes: 500_000, bytes: 256 * 2 ** 20 };

/** The changes that one watch has yet to send, in order. */
export interface WatchBacklog {
  /**
   * A slow reader is spared a modification once the same object changes again. Additions and deletions are always kept,
   * so the reader can resume after any event: the later change is then still ahead of it.
   */
  add(change: ObjectChange, isModification: boolean): void;
  /** Removes the oldest changes. Throws if the backlog has outgrown its limits. */
  take(): ObjectChange[];
  isEmpty(): boolean;
}

export function createBacklog(max = BACKLOG_MAX): WatchBacklog {
  const waiting = new Set<ObjectChange>();
  /** By key, the object's latest change, if that is a modification and is waiting. */
  const modifications = new Map<string, ObjectChange>();
  let bytes = 0;
  let hasOverflowed = false;

  function remove(change: ObjectChange): void {
    waiting.delete(change);
    bytes -= bytesOf(change);
    if (modifications.get(change.key) === change) modifications.delete(change.key);
  }

  return {
    add(change, isModification) {
      if (hasOverflowed) return;
      const superseded = modifications.get(change.key);
      if (superseded && bytes > SLOW_BYTES) remove(superseded);
      if (isModification) modifications.set(change.key, change);
      else modifications.delete(change.key);
      waiting.add(change);
      bytes += bytesOf(change);
      if (waiting.size <= max.changes && bytes <= max.bytes) return;
      // The reader may never come back, so the memory is freed now.
      hasOverflowed = true;
      waiting.clear();
      modifications.clear();
    },
    take() {
      if (hasOverflowed) throw new BerthError('ResourceExhausted', 'the watch fell too far behind; start it again');
      const taken: ObjectChange[] = [];
      const untilBytes = bytes - SLOW_BYTES;
      for (const change of waiting) {
        if (bytes <= untilBytes) break;
        remove(change);
        taken.push(change);
      }
      return taken;
    },
    isEmpty: () => waiting.size === 0,
  };
}
