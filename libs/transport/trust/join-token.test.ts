import fc from 'fast-check';
import { expect, test } from 'vitest';
import { formatJoinToken, parseJoinToken } from './join-token.ts';

const token = {
  addresses: '10.0.0.1:7400,[fd00::1]:7400',
  fingerprint: `sha256:${'20'.repeat(32)}`,
  bearer: 'join/0a1b:secret',
};
const text = formatJoinToken(token);

test('a token is one plain word, and reads the same from a file with a BOM, CRLF and wrapped lines', () => {
  expect(text).toMatch(/^[\w.-]+$/);
  expect(parseJoinToken(`\uFEFF\r\n${text.slice(0, 70)}\r\n  ${text.slice(70)}\r\n`)).toEqual(token);
});

test('a token that is cut short or has a wrong character is refused, and never repeated', () => {
  const place = fc.integer({ min: 7, max: text.length - 1 });
  const damaged = fc.oneof(
    place.map((end) => text.slice(0, end)),
    fc.tuple(place, fc.constantFrom(...'aZ09-_.!')).map(([at, typo]) => text.slice(0, at) + typo + text.slice(at + 1)),
  );
  fc.assert(
    fc.property(damaged, (given) => {
      fc.pre(given !== text);
      expect(() => parseJoinToken(given)).toThrow(/^the join token is mistyped or cut short; copy it again$/);
    }),
    { seed: 1 },
  );
  expect(() => parseJoinToken('admin/1:secret')).toThrow('not a join token');
  expect(() => parseJoinToken(text.replace('berth1', 'berth2'))).toThrow('newer Berth');
});
