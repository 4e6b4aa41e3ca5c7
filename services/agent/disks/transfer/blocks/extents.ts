import { refuse } from '../../../../../libs/basics/errors/berth-error.ts';
import { forEachLine } from '../../tools/disk-tools.ts';
import { type ByteSpan, endOf, merged } from './spans.ts';

const BLOCK_BYTES = 4096;
const EXTENT_LINE = /^ *\d+: *(\d+)\.\. *\d+: *(\d+)\.\. *\d+: *(\d+):(.*)$/;

/** Where part of a file is on its disk. */
export interface Extent extends ByteSpan {
  /** The offset on disk minus the offset in the file. NaN, which equals nothing, for data that has no blocks yet. */
  readonly shift: number;
}

/** The extents that hold data, in order. Holes and unwritten extents read as zeros, and are left out. */
export async function extentsOf(file: string): Promise<Extent[]> {
  const extents: Extent[] = [];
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
export function changedSpans(before: readonly Extent[], after: readonly Extent[]): ByteSpan[] {
  const changed: ByteSpan[] = [];
  const bounds = [...before, ...after].flatMap((extent) => [extent.offset, endOf(extent)]).sort((a, b) => a - b);
  const [shiftBefore, shiftAfter] = [shiftFinder(before), shiftFinder(after)];
  for (const [index, offset] of bounds.entries()) {
    const length = (bounds[index + 1] ?? offset) - offset;
    if (length > 0 && shiftBefore(offset) !== shiftAfter(offset)) changed.push({ offset, length });
  }
  return merged(changed);
}

/** For offsets that are asked in rising order. Undefined in a hole. */
function shiftFinder(extents: readonly Extent[]): (offset: number) => number | undefined {
  let index = 0;
  return (offset) => {
    let extent = extents[index];
    while (extent && endOf(extent) <= offset) extent = extents[++index];
    return extent && extent.offset <= offset ? extent.shift : undefined;
  };
}
