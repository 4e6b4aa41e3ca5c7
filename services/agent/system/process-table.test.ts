import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { expect, onTestFinished, test } from 'vitest';
import { hasProc, readFromProc } from './process-table.ts';

const HELD_BYTES = 16 << 20;

test.skipIf(!hasProc())('memory that workers share with their parent counts once', async () => {
  const script = `held=$(head -c ${HELD_BYTES} /dev/zero | tr '\\0' a)
    for worker in 1 2 3 4 5 6 7; do (sleep 60; :) & done; echo forked; wait`;
  const shell = spawn('sh', ['-c', script], { detached: true });
  onTestFinished(() => void process.kill(-shell.pid, 'SIGKILL'));
  await once(shell.stdout, 'data');
  const rows = (await readFromProc()).filter(({ group }) => group === shell.pid);
  const total = (await Promise.all(rows.map((row) => row.residentBytes()))).reduce((sum, bytes) => sum + bytes);
  expect(rows.length).toBeGreaterThan(7);
  expect(total).toBeGreaterThan(HELD_BYTES);
  expect(total).toBeLessThan(7 * HELD_BYTES);
});
