const TICK_MS = 250;
/** A longer gap between ticks means that this process was frozen, and could have heard nothing. */
const GAP_MAX_MS = 2 * TICK_MS;

/** How long each other node has been silent, in time that this process was awake for. */
export interface Silences {
  heardFrom(node: string): void;
  /** For a node that has not been heard, since it was first asked about. */
  silentMs(node: string): number;
}

/** Its timer runs from the first use for as long as `isNeeded` says. */
export function createSilences(isNeeded: () => boolean): Silences {
  const heardAtMs = new Map<string, number>();
  let [awakeMs, tickAtMs] = [0, 0];
  let timer: NodeJS.Timeout | undefined;

  function now(): number {
    const atMs = performance.now();
    if (timer) awakeMs += Math.min(atMs - tickAtMs, GAP_MAX_MS);
    tickAtMs = atMs;
    timer ??= setInterval(tick, TICK_MS).unref();
    return awakeMs;
  }

  function tick(): void {
    if (isNeeded()) return void now();
    clearInterval(timer);
    timer = undefined;
    heardAtMs.clear();
  }

  return {
    heardFrom: (node) => void heardAtMs.set(node, now()),
    silentMs(node) {
      const nowMs = now();
      if (!heardAtMs.has(node)) heardAtMs.set(node, nowMs);
      return nowMs - (heardAtMs.get(node) ?? nowMs);
    },
  };
}
