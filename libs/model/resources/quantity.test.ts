import fc from 'fast-check';
import { expect, test } from 'vitest';
import { describeBytes, formatBytes, formatMilli, parseAmount, parseMilli, parseQuantity } from './quantity.ts';

test.each([
  ['2.7Gi', 2_899_102_925],
  ['2899102924800m', 2_899_102_925],
  ['129e6', 129_000_000],
  ['129E6', 129_000_000],
  ['1e-3', 1],
  ['1M', 1_000_000],
  ['1Mi', 1_048_576],
  ['1k', 1_000],
  ['+.5Ki', 512],
  ['5.', 5],
  ['400m', 1],
  ['1n', 1],
  ['0Ei', 0],
  ['-1.5', -2],
  ['9007199254740991', Number.MAX_SAFE_INTEGER],
])('%s is exactly %d', (text, amount) => {
  expect(parseQuantity(text)).toBe(amount);
});

test.each(['', '1GB', '1K', '1gi', 'Gi', '.', '1 Gi', '1,5', '0x10', '1e', '1e3Mi', 'NaN', '1\n', '1'.repeat(65)])(
  '%j is not a quantity',
  (text) => {
    expect(() => parseQuantity(text)).toThrow('is not a quantity');
  },
);

test.each(['9007199254740993', '1E', '8Pi', '1e999'])('%s is refused, not rounded', (text) => {
  expect(() => parseQuantity(text)).toThrow('too large');
});

test('three tenths of a core fill 300m exactly', () => {
  expect(3 * parseAmount('cpu', '0.1')).toBe(parseAmount('cpu', '300m'));
  expect(parseMilli('100u')).toBe(1);
});

test('what is formatted reads back as the same amount', () => {
  const bytes = fc.tuple(fc.nat(4096), fc.nat(4)).map(([count, power]) => count * 1024 ** power);
  fc.assert(
    fc.property(bytes, fc.nat(), (size, milli) => {
      expect(parseQuantity(formatBytes(size))).toBe(size);
      expect(parseMilli(formatMilli(milli))).toBe(milli);
    }),
    { seed: 1 },
  );
});

test('sizes for people take the largest unit', () => {
  expect([0, 1023, 1536, 3 * 1024 ** 3].map(describeBytes)).toEqual(['0 B', '1023 B', '1.5 KiB', '3 GiB']);
});
