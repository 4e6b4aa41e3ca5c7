import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { runInGuest } from './guest.ts';

// The emulated guest takes a minute or two of a whole core, and in CI gives way to other suites.
test('a volume lives its whole life on real LVM, and moves to another volume group', { timeout: 900_000 }, async () => {
  const script = fileURLToPath(new URL('lvm-life-cycle.mjs', import.meta.url));
  const output = await runInGuest(script, { blank: 128 << 20, used: 16 << 20, other: 32 << 20 });
  expect(output).toContain('guest exited with 0');
  expect(output.match(/ok: /g)).toHaveLength(7);
});
