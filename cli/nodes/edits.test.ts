import { expect, test } from 'vitest';
import { formatTaint } from '../../libs/decisions/placement/constraints/taints.ts';
import { applyKeyEdits, changeTaints, isChange, parseKeyEdit, parseTaintChange } from './edits.ts';

test("names are told from changes, whose values may hold anything and whose keys are never an object's own", () => {
  expect(['n1.example.com', 'a=b', 'a-', 'a:NoSchedule'].map(isChange)).toEqual([false, true, true, true]);
  const changes = ['rack=a=b', 'old-', 'odd=x-', 'constructor=', 'with-dash-'].map(parseKeyEdit);
  expect(applyKeyEdits({ old: '1', 'with-dash': '1' }, changes)).toEqual({ rack: 'a=b', odd: 'x-', constructor: '' });
  expect(['=x', '-', '__proto__=x', 'plain'].map(parseKeyEdit)).toEqual(Array(4).fill(undefined));
});

test('a taint replaces one of its key and effect, and is removed by key or by key and effect', () => {
  const after = (...words: string[]) => changeTaints([], words.map(parseTaintChange)).map(formatTaint);
  expect(after('a=1:NoSchedule', 'a:NoExecute', 'a=2:NoSchedule')).toEqual(['a=2:NoSchedule', 'a:NoExecute']);
  expect(after('a=1:NoSchedule', 'a:NoExecute', 'a:NoSchedule-')).toEqual(['a:NoExecute']);
  expect(after('a=1:NoSchedule', 'a:NoExecute', 'b:NoSchedule', 'a-')).toEqual(['b:NoSchedule']);
  expect(parseTaintChange('a=1')).toBeUndefined();
});
