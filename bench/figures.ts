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

const show = (value: number): string => value.toLocaleString('en', { maximumFractionDigits: value < 10 ? 1 : 0 });

export function formatFigure({ name, unit, samples }: Figure): string {
  const range =
    samples.length > 1
      ? ` (${show(Math.min(...samples))} to ${show(Math.max(...samples))}, ${samples.length} runs)`
      : '';
  return `${name.padEnd(52)}${show(median(samples)).padStart(8)} ${unit}${range}`;
}

export async function repeat<Result>(times: number, measure: () => Promise<Result>): Promise<Result[]> {
  const results: Result[] = [];
  while (results.length < times) results.push(await measure());
  return results;
}
