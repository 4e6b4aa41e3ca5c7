import { expect, test } from 'vitest';
import { withSubPathsExpanded } from './sub-path-expr.ts';

const environment = new Map(Object.entries({ POD: 'web-0', DOT: '.', ROOT: '/etc', EMPTY: '' }));
const subPathOf = (subPathExpr) =>
  withSubPathsExpanded({ volumeMounts: [{ name: 'v', subPathExpr }] }, environment).volumeMounts[0].subPath;

test('a subPathExpr needs every value, and must stay inside the volume once it is expanded', () => {
  expect(subPathOf('$(POD)/$$(ABSENT)')).toBe('web-0/$(ABSENT)');
  for (const text of ['$(ABSENT)', 'a/$(EMPTY)']) expect(() => subPathOf(text)).toThrow('has no value');
  for (const text of ['a/.$(DOT)/b', '$(ROOT)']) expect(() => subPathOf(text)).toThrow('must give a relative path');
});
