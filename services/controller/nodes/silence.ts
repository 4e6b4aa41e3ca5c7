/** Measures each node's silence, but only over the time in which this process could have received an offer. */
interface SilenceMeter {
  /** Call it every `periodMs`. `listening` is false while the bus is down. */
  tick(nowMs: number, listening: boolean): void;
  /** `receivedAtMs` is when its last offer came, if ever. Silence counts from the first call with that value. */
  silentMs(node: string, receivedAtMs: number | undefined): number;
  forget(node: string): void;
}

export function createSilenceMeter(periodMs: number): SilenceMeter {
  const lastSeen = new Map<string, { receivedAtMs: number | undefined; atListenedMs: number }>();
  let listenedMs = 0;
  let lastTickMs: number | undefined;
  return {
    tick(nowMs, listening) {
      // A tick that is very late means that the process was stopped or starved, with offers waiting unread.
      if (listening) listenedMs += Math.min(nowMs - (lastTickMs ?? nowMs), 2 * periodMs);
      lastTickMs = nowMs;
    },
    silentMs(node, receivedAtMs) {
      const seen = lastSeen.get(node);
      if (seen && seen.receivedAtMs === receivedAtMs) return listenedMs - seen.atListenedMs;
      lastSeen.set(node, { receivedAtMs, atListenedMs: listenedMs });
      return 0;
    },
    forget: (node) => void lastSeen.delete(node),
  };
}

const MASS_SILENCE_SHARE = 0.55;

/**
 * The nodes that went silent together with most of the fleet, which suggests a fault of the network and not of the
 * nodes. `silentSinceMs` holds every silent node. Nodes that went silent more than `windowMs` apart are separate
 * failures.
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
