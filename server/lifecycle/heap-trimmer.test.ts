import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, test } from 'vitest';
import { startProcess } from '../../test/support/processes.ts';
import { projectRoot } from '../../test/support/programs.ts';

const TRIMMER = pathToFileURL(join(projectRoot, 'dist/server/lifecycle/heap-trimmer.js'));
// The flag leaves the trimmer as the only cause of a collection once the burst is over.
const BURST_THEN_IDLE = `
  import { startHeapTrimmer } from '${TRIMMER}';
  const heapMib = () => process.memoryUsage().heapTotal / 2 ** 20;
  startHeapTrimmer(50);
  globalThis.held = Array.from({ length: 500_000 }, (_, index) => ({ index }));
  if (heapMib() < 24) throw new Error('the heap did not grow');
  globalThis.held = undefined;
  const poll = setInterval(() => heapMib() < 12 && clearInterval(poll), 50);`;

test('an idle process gives back the heap that a burst of work took', async ({ onTestFinished }) => {
  const started = startProcess(process.execPath, ['--no-memory-reducer', '--input-type=module', '-e', BURST_THEN_IDLE]);
  onTestFinished(async () => void (await started.stop('SIGKILL')));
  expect({ code: await started.exited, output: started.output() }).toEqual({ code: 0, output: '' });
});
