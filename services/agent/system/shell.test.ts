import { expect, test } from 'vitest';
import { runTool } from './shell.ts';

test("a tool is ended at its caller's time limit", async () => {
  await expect(runTool(['sleep', '5'], '', 1)).rejects.toMatchObject({ cause: { killed: true } });
});
