import { expect, test } from 'vitest';
import { createSelectorIndex } from './selector-index.ts';

test('a label is looked up only while some selector is indexed under it', () => {
  const index = createSelectorIndex<string>();
  function lookUp(): { keys: string[]; found: string[] } {
    const [keys, found]: [string[], string[]] = [[], []];
    const labelOf = (key: string): string => {
      keys.push(key);
      return 'web';
    };
    index.forEachCandidate(labelOf, (item) => found.push(item));
    return { keys, found };
  }
  const first = index.add('first', [{ key: 'app', values: ['web', 'db'] }]);
  const second = index.add('second', [{ key: 'app', values: ['web'] }]);

  index.remove('first', first);
  expect(lookUp()).toEqual({ keys: ['app'], found: ['second'] });
  index.remove('second', second);
  expect(lookUp()).toEqual({ keys: [], found: [] });
});
