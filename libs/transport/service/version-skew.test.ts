import { expect, test } from 'vitest';
import { checkSkew, mayMix } from './version-skew.ts';

test.each([
  ['0.1.0', '0.1.9', true],
  ['1.9.0', '1.10.2-rc.1', true],
  ['1.2.0', '1.4.0', false],
  ['1.0.0', '2.0.0', false],
  ['1.0.0', '', false],
  ['latest', 'latest', false],
])('%j and %j may mix: %s', (one, other, expected) => {
  expect([mayMix(one, other), mayMix(other, one)]).toEqual([expected, expected]);
});

test('a refusal does not repeat what is no version', () => {
  expect(() => checkSkew({ what: 'node n1', version: '\u001b[2J' }, { what: 'the server', version: '0.1.0' })).toThrow(
    'node n1 runs an unknown version of Berth and the server runs Berth 0.1.0',
  );
});
