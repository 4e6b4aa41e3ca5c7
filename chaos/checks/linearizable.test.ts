import fc from 'fast-check';
import { expect, test } from 'vitest';
import type { EventOf, KeyCall } from '../history.ts';
import { eachKeyIsLinearizable, FIRST_VALUE } from './linearizable.ts';

type Call = EventOf<'key-call'>;
type Span = [startedMs: number, atMs: number];

function call([startedMs, atMs]: Span, rest: Omit<KeyCall, 'key' | 'startedMs'>): Call {
  return { type: 'key-call', key: 'k', startedMs, atMs, ...rest };
}
const read = (span: Span, value: string) => call(span, { action: 'read', value, outcome: 'ok' });
const write = (span: Span, value: string, outcome: Call['outcome'] = 'ok') =>
  call(span, { action: 'write', value, outcome });
const swap = (span: Span, expected: string, value: string, outcome: Call['outcome'] = 'ok') =>
  call(span, { action: 'compare-and-set', expected, value, outcome });
const passes = (calls: Call[]): boolean => eachKeyIsLinearizable(calls).violations.length === 0;

test.for<[string, Call[]]>([
  ['writes that overlap land in either order', [write([0, 3], 'a'), write([1, 2], 'b'), read([4, 5], 'a')]],
  ['an unknown write never lands', [write([0, 1], 'a', 'unknown'), read([2, 3], FIRST_VALUE)]],
  ['an unknown write lands much later', [write([0, 1], 'a', 'unknown'), write([2, 3], 'b'), read([4, 5], 'a')]],
  [
    'an unknown write that nobody read explains a refusal',
    [write([0, 1], 'a', 'unknown'), swap([2, 3], FIRST_VALUE, 'b', 'refused')],
  ],
])('linearizable: %s', ([, calls]) => expect(passes(calls)).toBe(true));

test.for<[string, Call[]]>([
  ['a stale read', [write([0, 1], 'a'), read([2, 3], FIRST_VALUE)]],
  ['two winners of one compare-and-set', [swap([0, 3], FIRST_VALUE, 'a'), swap([1, 2], FIRST_VALUE, 'b')]],
  ['a refused write that landed', [swap([0, 1], FIRST_VALUE, 'a', 'refused'), read([2, 3], 'a')]],
  ['a write that landed twice', [write([0, 9], 'a'), read([1, 2], 'a'), write([3, 4], 'b'), read([5, 6], 'a')]],
  ['a value read before it was sent', [read([0, 1], 'a'), write([2, 3], 'a', 'unknown')]],
])('not linearizable: %s', ([, calls]) => expect(passes(calls)).toBe(false));

/** Tries every order, and every unknown call both ways. */
function hasOrder(calls: readonly Call[], value: string): boolean {
  const certain = calls.filter(({ outcome }) => outcome !== 'unknown');
  return (
    certain.length === 0 ||
    calls.some((next) => {
      if (certain.some(({ atMs }) => atMs < next.startedMs)) return false;
      const rest = calls.filter((other) => other !== next);
      if (next.action === 'read') return next.value === value && hasOrder(rest, value);
      const matches = next.action === 'write' || next.expected === value;
      return next.outcome === 'refused' ? !matches && hasOrder(rest, value) : matches && hasOrder(rest, next.value);
    })
  );
}

test('it agrees with trying every order', () => {
  const small = fc.nat({ max: 5 });
  const outcome = fc.constantFrom('ok', 'refused', 'unknown');
  const draws = fc.array(fc.record({ action: fc.nat({ max: 2 }), from: small, length: small, other: small, outcome }), {
    maxLength: 6,
  });
  const verdicts = new Set<boolean>();
  const agrees = fc.property(draws, (drawn) => {
    const calls: Call[] = [];
    for (const [index, { action, from, length, other, outcome }] of drawn.entries()) {
      const span: Span = [index + from, index + from + length];
      // As in a run, a compare-and-set expects only a value that has been read.
      const seen = calls.filter((each) => each.action === 'read' && each.atMs < span[0]).map(({ value }) => value);
      if (action === 0) calls.push(read(span, other === index ? FIRST_VALUE : `v${other}`));
      else if (action === 1) calls.push(write(span, `v${index}`, outcome === 'unknown' ? outcome : 'ok'));
      else calls.push(swap(span, seen[other % (seen.length + 1)] ?? FIRST_VALUE, `v${index}`, outcome));
    }
    calls.sort((left, right) => left.atMs - right.atMs);
    verdicts.add(passes(calls));
    expect(passes(calls)).toBe(hasOrder(calls, FIRST_VALUE));
  });
  fc.assert(agrees, { seed: 1, numRuns: 2_000 });
  expect(verdicts.size).toBe(2);
});
