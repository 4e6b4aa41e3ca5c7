// The back end's metrics, and its findings for "berth doctor".
import { hasCode } from '../../../libs/basics/errors/berth-error.ts';
import { metrics } from '../../../libs/basics/metrics/metrics.ts';
import { entryBytes } from '../../../libs/transport/feed/feed-source.ts';
import { type DoctorFinding, findingsOf } from '../../../libs/transport/service/doctor-findings.ts';
import type { Collections } from '../contents/collections.ts';
import type { Backend, BackendWrites } from './backend.ts';

const FULL_FOR_MS = 5 * 60_000;

export interface MeteredBackend extends Backend {
  /**
   * Why a recent write was refused for lack of space. A full disk still takes small writes into LMDB's free pages, so
   * only a write as large as the refused one clears this before five minutes have passed.
   */
  whyFull(): string | undefined;
}

function bytesOf(writes: BackendWrites): number {
  let bytes = 0;
  for (const value of writes.values()) bytes += value?.length ?? 0;
  return bytes;
}

export function meterBackend(backend: Backend): MeteredBackend {
  let refused: { reason: string; bytes: number; atMs: number } | undefined;
  return {
    ...backend,
    whyFull: () => (refused && performance.now() - refused.atMs < FULL_FOR_MS ? refused.reason : undefined),
    async commit(expected, head, writes) {
      const startedAtMs = performance.now();
      try {
        const landed = await backend.commit(expected, head, writes);
        if (refused && bytesOf(writes) >= refused.bytes) refused = undefined;
        return landed;
      } catch (error) {
        if (hasCode(error, 'ResourceExhausted'))
          refused = { reason: error.message, bytes: bytesOf(writes), atMs: startedAtMs };
        throw error;
      } finally {
        metrics.commitSeconds.observe((performance.now() - startedAtMs) / 1000);
      }
    },
  };
}

export function reportStore(backend: MeteredBackend, collections: Collections, signal: AbortSignal): void {
  function bytesIn(name: string): number {
    let bytes = 0;
    for (const entry of collections.feed(name).entries.values()) bytes += entryBytes(entry);
    return bytes;
  }
  const keysIn = (name: string): number => collections.feed(name).entries.size;
  metrics.storeKeys.report(signal, () => collections.names().map((name) => [keysIn(name), name]));
  metrics.storeBytes.report(signal, () => collections.names().map((name) => [bytesIn(name), name]));
  metrics.storeFull.report(signal, () => [[Number(backend.whyFull() !== undefined)]]);
}

export function diagnoseStore(backend: MeteredBackend): DoctorFinding[] {
  const { failure, warning } = findingsOf('store');
  const [reason, uncompacted] = [backend.whyFull(), backend.compactionProblem?.()];
  const fix = 'make room; reads and running pods go on meanwhile';
  return [
    ...(reason === undefined ? [] : [failure(`it has refused a write lately: ${reason}`, fix)]),
    ...(uncompacted ? [warning(uncompacted.message, uncompacted.fix)] : []),
  ];
}
