export interface Figure {
  readonly name: string;
  readonly unit: string;
  readonly samples: readonly number[];
}

export function median(samples: readonly number[]): number {
  const sorted = samples.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return ((sorted[Math.floor(middle)] ?? Number.NaN) + (sorted[Math.ceil(middle)] ?? Number.NaN)) / 2;
}

export function percentile(samples: readonly number[], percent: number): number {
  return samples.toSorted((a, b) => a - b)[Math.ceil((percent / 100) * samples.length) - 1] ?? Number.NaN;
}

export function show(value: number, maximumFractionDigits = value < 10 ? 1 : 0): string {
  return value.toLocaleString('en', { maximumFractionDigits });
}

/** "5 ms (4 to 9)". */
export function showSpread(samples: readonly number[], unit = ''): string {
  const [least, most] = [show(Math.min(...samples)), show(Math.max(...samples))];
  return [show(median(samples)), unit, least === most ? '' : `(${least} to ${most})`].filter(Boolean).join(' ');
}

export function formatFigure({ name, unit, samples }: Figure): string {
  return `${name.padEnd(51)} ${showSpread(samples, unit)}, of ${samples.length}`;
}

export async function repeat<Result>(times: number, measure: () => Promise<Result>): Promise<Result[]> {
  const results: Result[] = [];
  while (results.length < times) results.push(await measure());
  return results;
}
