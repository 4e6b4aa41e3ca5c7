import { CLOCK_SKEW_MAX_MS } from '../../../libs/transport/service/doctor-findings.ts';

interface SkewWatch {
  /** `aheadMs` is how far an offer's time is ahead of ours. Warns once each time that a clock goes wrong. */
  observe(node: string, aheadMs: number, nowMs: number): string | undefined;
  forget(node: string): void;
}

/** Offers that waited unread look like a slow clock, so a skew counts only once it has lasted `graceMs`. */
export function createSkewWatch(graceMs: number): SkewWatch {
  const warnAtMs = new Map<string, number>();
  return {
    observe(node, aheadMs, nowMs) {
      if (Math.abs(aheadMs) <= CLOCK_SKEW_MAX_MS) {
        warnAtMs.delete(node);
        return undefined;
      }
      const dueMs = warnAtMs.get(node) ?? nowMs + graceMs;
      warnAtMs.set(node, nowMs < dueMs ? dueMs : Infinity);
      if (nowMs < dueMs) return undefined;
      const gap = `${Math.round(Math.abs(aheadMs) / 1000)} s ${aheadMs > 0 ? 'ahead of' : 'behind'}`;
      return `its clock is ${gap} the controller's, so the times in its pods' status and logs will not match`;
    },
    forget: (node) => void warnAtMs.delete(node),
  };
}
