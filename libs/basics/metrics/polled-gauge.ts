/// <reference path="./prom-client.d.ts" />
import type { GaugeConfiguration } from 'prom-client';
import Gauge from 'prom-client/lib/gauge.js';

/** A value, followed by one value for each of the gauge's labels, in order. */
export type Reading<Names extends readonly string[]> = readonly [
  value: number,
  ...labels: { readonly [Index in keyof Names]: string },
];

/** A gauge that asks its sources at each scrape, and has no sample while it has no source. */
export class PolledGauge<Names extends readonly string[]> extends Gauge {
  readonly #sources = new Set<() => Iterable<Reading<Names>>>();

  /** `combine` makes one value of two readings that have the same labels. */
  constructor(config: GaugeConfiguration<string>, combine = (first: number, second: number): number => first + second) {
    super({ ...config, collect: () => this.#poll(combine) });
  }

  /** Calls `read` at each scrape until `signal` aborts. */
  report(signal: AbortSignal, read: () => Iterable<Reading<Names>>): void {
    if (signal.aborted) return;
    this.#sources.add(read);
    signal.addEventListener('abort', () => this.#sources.delete(read));
  }

  #poll(combine: (first: number, second: number) => number): void {
    this.reset();
    // A reset leaves a gauge without labels at 0, which would report the unknown as zero.
    this.remove({});
    const values = new Map<string, number>();
    for (const [value, ...labels] of [...this.#sources].flatMap((read) => [...read()])) {
      const key = labels.join('\0');
      const earlier = values.get(key);
      const combined = earlier === undefined ? value : combine(earlier, value);
      values.set(key, combined);
      this.labels(...labels).set(combined);
    }
  }
}

/** How many of the items have each label. The `usual` labels are reported even when no item has them. */
export function countBy<Item>(
  items: Iterable<Item>,
  labelOf: (item: Item) => string,
  usual: readonly string[],
): Reading<[string]>[] {
  const counts = new Map(usual.map((label) => [label, 0]));
  for (const item of items) {
    const label = labelOf(item);
    counts.set(label, (counts.get(label) ?? 0) + 1);
  }
  return [...counts].map(([label, count]) => [count, label]);
}
