import { createContext, runInContext } from 'node:vm';
import fc from 'fast-check';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';

/** TEST_FUZZ=N makes N times the runs, from seed N. */
export const SCALE = Number(process.env.TEST_FUZZ || 1);
export const PATIENCE = { timeout: 90_000 * SCALE };
export const runs = (count: number) => ({ seed: SCALE, numRuns: count * SCALE });

/** Quadratic work on this many characters takes minutes. */
const LONG = 500_000;
const HANG_MS = 30_000;
const watchdog = createContext();

export const ODD_WORDS = [
  ...[
    '',
    ' ',
    '\0',
    '\n',
    '\r\n',
    '\ufeff',
    '\u2028',
    '\ud800',
    '😀',
    '%',
    '%zz',
    '\\',
    '..',
    '../..',
    'a/b',
    'a#status',
  ],
  ...['__proto__', 'constructor', 'toString', 'null', 'NaN', 'Infinity', '0', '-1', '65536', '1e999', '9'.repeat(400)],
];
const PUNCTUATION = [...'[]{}()<>:;-_?&*!|"\'`\t,.#$@=/+~^'];

const piece = fc.oneof(fc.constantFrom(...ODD_WORDS), fc.constantFrom(...PUNCTUATION), fc.string({ maxLength: 3 }));

function editsOf<Piece>(put: fc.Arbitrary<Piece>) {
  const edit = fc.record({ at: fc.noBias(fc.nat()), cut: fc.nat(6), put });
  return fc.array(edit, { minLength: 1, maxLength: 3 });
}

/** The samples with a few edits each, and some noise. */
export function damagedText(samples: readonly string[]): fc.Arbitrary<string> {
  const edited = fc.tuple(fc.constantFrom(...samples), editsOf(piece)).map(([sample, edits]) =>
    edits.reduce((text, { at, cut, put }) => {
      const start = at % (text.length + 1);
      return text.slice(0, start) + put + text.slice(start + cut);
    }, sample),
  );
  return fc.oneof({ arbitrary: edited, weight: 6 }, fc.string({ unit: piece }), fc.string({ unit: 'binary' }));
}

export function damagedBytes(samples: readonly Uint8Array[]): fc.Arbitrary<Buffer> {
  const put = fc.uint8Array({ maxLength: 6 });
  const edited = fc.tuple(fc.constantFrom(...samples), editsOf(put)).map(([sample, edits]) =>
    edits.reduce((bytes: Buffer, { at, put, cut }) => {
      const start = at % (bytes.length + 1);
      // Most edits keep the length, since the lengths written around them would give the others away at once.
      return Buffer.concat([bytes.subarray(0, start), put, bytes.subarray(start + (cut > 1 ? put.length : cut))]);
    }, Buffer.from(sample)),
  );
  const noise = fc.uint8Array({ maxLength: 64 }).map((bytes) => Buffer.from(bytes));
  return fc.oneof({ arbitrary: edited, weight: 4 }, noise);
}

const ODD_JSON = [undefined, null, true, -1, 0.5, 1e308, [], [null], {}, { toString: 0, valueOf: 0 }, ...ODD_WORDS];

/** The samples as JSON with any one value replaced or left out, or damaged as text. */
export function damagedJson(samples: readonly unknown[]): fc.Arbitrary<string> {
  const odd = fc.oneof(fc.constantFrom(...ODD_JSON.slice(0, 10)), fc.constantFrom(...ODD_JSON));
  const replaced = fc.tuple(fc.constantFrom(...samples), fc.noBias(fc.nat()), odd).map(([sample, at, put]) => {
    let count = 0;
    JSON.stringify(sample, (_key, value) => ++count && value);
    let before = at % count;
    return JSON.stringify(sample, (_key, value) => (before-- === 0 ? put : value)) ?? '';
  });
  return fc.oneof({ arbitrary: replaced, weight: 3 }, damagedText(samples.map((sample) => JSON.stringify(sample))));
}

export const stretch = (unit: string): string => unit.repeat(LONG / unit.length);

/** What makes a pattern backtrack: a long run of something that it nearly accepts, and then something else. */
export function stretchedText(samples: readonly string[]): fc.Arbitrary<string> {
  const choices = [
    fc.noBias(fc.nat()),
    fc.nat(3),
    fc.constantFrom(...' \n/.0a'),
    fc.constantFrom('', '!', '\n'),
  ] as const;
  return fc.noShrink(fc.tuple(fc.constantFrom(...samples), ...choices)).map(([sample, at, width, other, end]) => {
    const start = at % (sample.length + 1);
    return sample.slice(0, start) + stretch(sample.slice(start, start + width) || other) + end + sample.slice(start);
  });
}

/** Vitest's own timeout cannot interrupt code that never yields. */
export function withoutHanging<Result>(work: () => Result): Result {
  return runInContext('work()', Object.assign(watchdog, { work }), { timeout: HANG_MS });
}

/** Resolves if `read` gives a value or refuses with a BerthError. */
export async function readsOrRefuses(read: () => unknown): Promise<void> {
  try {
    await read();
  } catch (error) {
    if (!(error instanceof BerthError)) throw error;
  }
}
