import { expect, test } from 'vitest';
import { formatSelector, hasLabels, matchesSelector, parseSelector } from './selectors.ts';

const labels = { app: 'web', 'example.com/tier': 'front', cores: '16', blank: '' };

test.each([
  ['', true],
  ['app=web', true],
  [' app == web , cores ', true],
  ['app=db', false],
  ['app!=db', true],
  ['absent!=x', true],
  ['blank=', true],
  ['absent=', false],
  ['example.com/tier in (back, front),app', true],
  ['app notin (web,db)', false],
  ['absent notin (a)', true],
  ['!absent', true],
  ['!app', false],
  ['cores>8', true],
  ['cores<16', false],
  ['app>1', false],
  ['constructor', false],
  ['!__proto__', true],
])('the selector %j gives %s, before and after it is formatted', (text, matches) => {
  const selector = parseSelector(text);
  expect(matchesSelector(selector, labels)).toBe(matches);
  expect(parseSelector(formatSelector(selector))).toEqual(selector);
});

test.each(['=web', 'app=a b', 'app in a', 'app in (a', '!app=web', 'a,,b', 'cores>many'])('%j is refused', (text) => {
  expect(() => parseSelector(text)).toThrow('in the selector');
});

test('a selector past the limit is refused', () => {
  expect(() => parseSelector('a,'.repeat(3000))).toThrow('at most 4096');
});

test('a missing selector matches nothing', () => {
  expect(matchesSelector(undefined, labels)).toBe(false);
});

test('a wanted label must be present, even with an empty value', () => {
  expect([hasLabels({ blank: '' }, labels), hasLabels({ absent: '' }, labels)]).toEqual([true, false]);
});
