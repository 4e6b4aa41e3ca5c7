import { hasCode } from '../../libs/errors/berth-error.ts';
import { entryBytes } from '../../libs/feed/feed-source.ts';
import { secondsSince } from '../../libs/metrics/instruments.ts';
import { metrics } from '../../libs/metrics/metrics.ts';
import type { Backend } from './backends/backend.ts';
import type { Collections } from './collections.ts';

export interface MeteredBackend extends Backend {
  /** Why the last write was refused, if that was for lack of room. */
  fullness(): string | undefined;
}

export function meterBackend(backend: Backend): MeteredBackend {
  let fullness: string | undefined;
  return {
    ...backend,
    fullness: () => fullness,
    async commit(...write) {
      const startedAtMs = performance.now();
      try {
        const landed = await backend.commit(...write);
        fullness = undefined;
        return landed;
      } catch (error) {
        if (hasCode(error, 'ResourceExhausted')) fullness = error.message;
        throw error;
      } finally {
        metrics.commitSeconds.observe(secondsSince(startedAtMs));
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
  metrics.storeKeys.report(signal, () =>
    collections.names().map((name) => [collections.feed(name).entries.size, name]),
  );
  metrics.storeBytes.report(signal, () => collections.names().map((name) => [bytesIn(name), name]));
  metrics.storeFull.report(signal, () => [[Number(backend.fullness() !== undefined)]]);
}
