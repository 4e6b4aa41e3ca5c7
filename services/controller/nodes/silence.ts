/** Counts each node's silence, but only over time in which this process could have heard it. */
interface SilenceMeter {
  /** Call it every `periodMs`. `listening` is false while the bus is down. */
  tick(nowMs: number, listening: boolean): void;
  /** `heardAtMs` is when the node's last offer came, if one ever did. Silence starts at the first question. */
  silentMs(node: string, receivedAtMs: number | undefined): number;
  forget(node: string): void;
}

export function createSilenceMeter(periodMs: number): SilenceMeter {
  const marks = new Map<string, { receivedAtMs: number | undefined; atListenedMs: number }>();
  let listenedMs = 0;
  let lastTickMs: number | undefined;
  return {
    tick(nowMs, listening) {
      // A tick that is very late means that the process was stopped or starved, with offers waiting unread.
      if (listening) listenedMs += Math.min(nowMs - (lastTickMs ?? nowMs), 2 * periodMs);
      lastTickMs = nowMs;
    },
    silentMs(node, receivedAtMs) {
      const mark = marks.get(node);
      if (mark && mark.receivedAtMs === receivedAtMs) return listenedMs - mark.atListenedMs;
      marks.set(node, { receivedAtMs, atListenedMs: listenedMs });
      return 0;
    },
    forget: (node) => void marks.delete(node),
  };
}

const MASS_SILENCE_SHARE = 0.55;

/**
 * The silent nodes that went quiet together with most of the fleet, which points at the network and not at them.
 * `silentSinceMs` holds every silent node. Those that went quiet more than `windowMs` apart are separate failures.
 */
export function inMassSilence(
  silentSinceMs: ReadonlyMap<string, number>,
  { readyNodes, windowMs }: { readyNodes: number; windowMs: number },
): Set<string> {
  const sorted = [...silentSinceMs].sort(([, left], [, right]) => left - right);
  const timeAt = (index: number): number => sorted[index]?.[1] ?? Infinity;
  const spared = new Set<string>();
  let first = 0;
  let end = 0;
  for (const [node, sinceMs] of sorted) {
    while (timeAt(first) < sinceMs - windowMs) first++;
    while (timeAt(end) <= sinceMs + windowMs) end++;
    const together = end - first;
    if (together > MASS_SILENCE_SHARE * (together + readyNodes)) spared.add(node);
  }
  return spared;
}
