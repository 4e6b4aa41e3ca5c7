import { limits } from '../resources/limits.ts';

/** Reads Kubernetes' form of a Job's completed indexes: "0-3,7". */
export function parseIndexes(text: string): Set<number> {
  const indexes = new Set<number>();
  for (const range of text === '' ? [] : text.split(',')) {
    const [first = 0, last = first] = range.split('-').map(Number);
    for (let index = first; index <= Math.min(last, limits.replicas); index++) indexes.add(index);
  }
  return indexes;
}

export function formatIndexes(indexes: ReadonlySet<number>): string {
  const ranges: string[] = [];
  for (const first of [...indexes].filter((index) => !indexes.has(index - 1)).sort((left, right) => left - right)) {
    let last = first;
    while (indexes.has(last + 1)) last++;
    ranges.push(last === first ? `${first}` : `${first}-${last}`);
  }
  return ranges.join(',');
}
