export type Labels = Readonly<Record<string, string>>;

interface Sample {
  /** Set for the parts of a histogram, such as "…_bucket". */
  readonly metricName?: string;
  readonly labels: Labels;
  readonly value: number;
}

/** Instruments belong to the process. They keep plain numbers, and nothing is formatted before a scrape. */
interface Instrument {
  readonly name: string;
  readonly help: string;
  readonly type: 'counter' | 'gauge' | 'histogram';
  samples(): Sample[];
}

/** One value for each of an instrument's labels, in order. */
type Values<Names extends readonly string[]> = { readonly [Index in keyof Names]: string };
export type Reading<Names extends readonly string[]> = readonly [value: number, ...labels: Values<Names>];

export interface Counter<Names extends readonly string[]> extends Instrument {
  /** Adding 0 makes the series exist, so that its first rise can be seen. */
  add(amount: number, ...labels: Values<Names>): void;
}

export interface Histogram<Names extends readonly string[]> extends Instrument {
  observe(value: number, ...labels: Values<Names>): void;
}

export interface Gauge<Names extends readonly string[]> extends Instrument {
  /** Calls `read` at each scrape until `signal` aborts. */
  report(signal: AbortSignal, read: () => Iterable<Reading<Names>>): void;
}

/** Past this many series a counter or histogram counts under "other", so that no mistake can make it grow for ever. */
export const SERIES_MAX = 1_000;

function named(names: readonly string[], values: readonly string[]): Labels {
  return Object.fromEntries(names.map((name, index) => [name, values[index] ?? '']));
}

function createSeries<State>(names: readonly string[], initial: () => State) {
  const all = new Map<string, { labels: Labels; state: State }>();
  function stateOf(given: readonly string[]): State {
    const known = all.get(given.join('\0'));
    if (known) return known.state;
    const values = all.size < SERIES_MAX ? given : given.map(() => 'other');
    const key = values.join('\0');
    const series = all.get(key) ?? { labels: named(names, values), state: initial() };
    all.set(key, series);
    return series.state;
  }
  return { stateOf, list: () => [...all.values()] };
}

export function counter<const Names extends readonly string[]>(
  name: string,
  names: Names,
  help: string,
): Counter<Names> {
  const series = createSeries(names, () => ({ value: 0 }));
  if (names.length === 0) series.stateOf([]);
  return {
    name,
    help,
    type: 'counter',
    add(amount, ...labels) {
      series.stateOf(labels).value += amount;
    },
    samples: () => series.list().map(({ labels, state }) => ({ labels, value: state.value })),
  };
}

/** `combine` makes one value of readings that have the same labels. */
export function gauge<const Names extends readonly string[]>(
  name: string,
  names: Names,
  help: string,
  combine = (first: number, second: number): number => first + second,
): Gauge<Names> {
  const readers = new Set<() => Iterable<Reading<Names>>>();
  return {
    name,
    help,
    type: 'gauge',
    report(signal, read) {
      if (signal.aborted) return;
      readers.add(read);
      signal.addEventListener('abort', () => readers.delete(read));
    },
    samples() {
      const found = new Map<string, Sample>();
      for (const [value, ...labels] of [...readers].flatMap((read) => [...read()])) {
        const key = labels.join('\0');
        const earlier = found.get(key);
        found.set(key, { labels: named(names, labels), value: earlier ? combine(earlier.value, value) : value });
      }
      return [...found.values()];
    },
  };
}

const BOUNDS_SECONDS = [0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, Number.POSITIVE_INFINITY];

/** Of durations, in seconds. */
export function histogram<const Names extends readonly string[]>(
  name: string,
  names: Names,
  help: string,
): Histogram<Names> {
  const series = createSeries(names, () => ({
    sum: 0,
    count: 0,
    buckets: BOUNDS_SECONDS.map((le) => ({ le, count: 0 })),
  }));
  return {
    name,
    help,
    type: 'histogram',
    observe(value, ...labels) {
      const state = series.stateOf(labels);
      state.sum += value;
      state.count++;
      for (const bucket of state.buckets) if (value <= bucket.le) bucket.count++;
    },
    samples: () =>
      series.list().flatMap(({ labels, state }) => [
        ...state.buckets.map(({ le, count }) => ({
          metricName: `${name}_bucket`,
          labels: { ...labels, le: Number.isFinite(le) ? String(le) : '+Inf' },
          value: count,
        })),
        { metricName: `${name}_sum`, labels, value: state.sum },
        { metricName: `${name}_count`, labels, value: state.count },
      ]),
  };
}

/** How many of the items have each label. The `usual` labels are reported even when none has them. */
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

export const secondsSince = (startedAtMs: number): number => (performance.now() - startedAtMs) / 1000;
