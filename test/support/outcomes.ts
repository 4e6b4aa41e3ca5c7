import { expect } from 'vitest';
import type { Ran } from './apps.ts';

/** Checks a command's exit code and what it printed, and shows the output if either is wrong. */
export async function expectRun(running: Promise<Ran>, code: number, ...texts: (string | RegExp)[]): Promise<Ran> {
  const ran = await running;
  expect(ran.code, ran.output).toBe(code);
  for (const text of texts) expect(ran.output).toMatch(text);
  return ran;
}
