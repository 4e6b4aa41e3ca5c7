import { refuse } from '../../../../../libs/basics/errors/berth-error.ts';
import { forEachLine } from '../../tools/disk-tools.ts';
import { type ByteSpan, endOf } from './spans.ts';

const BLOCK_BYTES = 4096;
const EXTENT_LINE = /^ *\d+: *(\d+)\.\. *\d+: *(\d+)\.\. *\d+: *(\d+):(.*)$/;
const FIELDS = 3;

/** Where part of a file is on its disk. */
export interface Extent extends ByteSpan {
  /** The offset on disk minus the offset in the file. NaN, which equals nothing, for data that has no blocks yet. */
  readonly shift: number;
}

/** A file's extents, in order. They are kept outside the heap, since a busy image has very many. */
export class ExtentList {
  #fields = new Float64Array(FIELDS * 16);
  #count = 0;

  get count(): number {
    return this.#count;
  }

  push({ offset, length, shift }: Extent): void {
    if (FIELDS * this.#count === this.#fields.length) {
      const full = this.#fields;
      this.#fields = new Float64Array(2 * full.length);
      this.#fields.set(full);
    }
    this.#fields.set([offset, length, shift], FIELDS * this.#count++);
  }

  at(index: number): Extent | undefined {
    if (index >= this.#count) return undefined;
    const field = (nth: number): number => this.#fields[FIELDS * index + nth] ?? Number.NaN;
    return { offset: field(0), length: field(1), shift: field(2) };
  }
}

/** The extents that hold data. Holes and unwritten extents read as zeros, and are left out. */
export async function extentsOf(file: string): Promise<ExtentList> {
  const extents = new ExtentList();
  let [listed, promised] = [0, Number.NaN];
  await forEachLine(['filefrag', '-e', '-s', `-b${BLOCK_BYTES}`, file], (line) => {
    const [, logical, physical, blocks, flags = ''] = EXTENT_LINE.exec(line) ?? [];
    if (logical === undefined) {
      if (/^ *\d+:/.test(line)) refuse(`filefrag lists an extent of ${file} in an unknown way`);
      promised = Number(/: (\d+) extents? found$/.exec(line)?.[1]);
      return;
    }
    listed++;
    if (flags.includes('unwritten')) return;
    const shift = /delalloc|unknown_loc/.test(flags) ? Number.NaN : Number(physical) - Number(logical);
    extents.push({ offset: Number(logical) * BLOCK_BYTES, length: Number(blocks) * BLOCK_BYTES, shift });
  });
  // An empty list means that nothing needs copying, so it must not come from output that was not understood.
  return listed >= promised ? extents : refuse(`the extents of ${file} cannot be read`);
}

/**
 * Where a file may differ from a reflink of it that was taken earlier. A shared block is never written in place, so
 * whatever is still at the same place on disk is unchanged.
 */
export function changedSpans(before: ExtentList, after: ExtentList): ByteSpan[] {
  const changed: { offset: number; length: number }[] = [];
  const [runBefore, runAfter] = [runFinder(before), runFinder(after)];
  for (let offset = 0; offset < Number.POSITIVE_INFINITY; ) {
    const [old, now] = [runBefore(offset), runAfter(offset)];
    const end = Math.min(old.end, now.end);
    if (old.shift !== now.shift) {
      const last = changed.at(-1);
      if (last && endOf(last) === offset) last.length += end - offset;
      else changed.push({ offset, length: end - offset });
    }
    offset = end;
  }
  return changed;
}

export const dataSpansOf = (extents: ExtentList): ByteSpan[] => changedSpans(new ExtentList(), extents);

/** The extent or hole at an offset, for offsets that are asked in rising order. A hole has no shift. */
function runFinder(extents: ExtentList): (offset: number) => { end: number; shift?: number } {
  let index = 0;
  let extent = extents.at(index);
  return (offset) => {
    while (extent && endOf(extent) <= offset) extent = extents.at(++index);
    if (extent && extent.offset <= offset) return { end: endOf(extent), shift: extent.shift };
    return { end: extent?.offset ?? Number.POSITIVE_INFINITY, shift: undefined };
  };
}
