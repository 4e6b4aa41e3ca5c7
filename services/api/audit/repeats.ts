import { createHash } from 'node:crypto';

const WINDOW_MS = 10 * 60_000;
const REMEMBERED_MAX = 1_000;

/** Returns a function that says whether it has already let the same text through in the last ten minutes. */
export function createRepeatFilter(): (text: string) => boolean {
  const passedAtMs = new Map<string, number>();
  return (text) => {
    // The text is a caller's, and may be long.
    const key = createHash('sha256').update(text).digest('base64');
    const nowMs = performance.now();
    if (nowMs - (passedAtMs.get(key) ?? Number.NEGATIVE_INFINITY) < WINDOW_MS) return true;
    // Forgetting costs only an entry too many.
    if (passedAtMs.size >= REMEMBERED_MAX) passedAtMs.clear();
    passedAtMs.set(key, nowMs);
    return false;
  };
}
