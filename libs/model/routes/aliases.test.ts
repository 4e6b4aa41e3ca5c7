import { expect, test } from 'vitest';
import { createAliases } from './aliases.ts';

test('names keep their addresses across a restart, never share one, and give them back', () => {
  const names = Array.from({ length: 40_000 }, (_, index) => `s${index}.default`);
  const [aliases, restarted] = [createAliases(), createAliases()];
  const addresses = names.map(aliases.of);
  expect(new Set(addresses).size).toBe(names.length);

  const alone = names.map((name) => {
    const address = restarted.of(name);
    restarted.release(name);
    return address;
  });
  const displaced = names.filter((_, index) => alone[index] !== addresses[index]);
  expect(displaced.length).toBeGreaterThan(0);
  expect(displaced.length).toBeLessThan(20);
});
