import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

const COLLECT_EVERY_BYTES = 4 * 1024 * 1024;

let collect: ((options: { type: 'minor' }) => void) | undefined;
let uncollectedBytes = 0;

/**
 * Streams give each piece a new buffer outside the heap, and V8 lets tens of mebibytes of those pile up before it
 * collects them. A minor collection takes well under a millisecond, and lets the same memory be reused.
 */
export function countGarbage(bytes: number): void {
  uncollectedBytes += bytes;
  if (uncollectedBytes < COLLECT_EVERY_BYTES) return;
  uncollectedBytes = 0;
  if (collect === undefined) {
    setFlagsFromString('--expose-gc');
    collect = runInNewContext('gc');
  }
  collect?.({ type: 'minor' });
}
