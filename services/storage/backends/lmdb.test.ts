import { execFile } from 'node:child_process';
import { pathToFileURL } from 'node:url';
import { expect, test } from 'vitest';
import { packagePath } from '../../../libs/basics/process/package-path.ts';
import { temporaryFolder } from '../../../test/support/services.ts';

const built = (path: string) => JSON.stringify(pathToFileURL(packagePath(`dist/${path}.js`)));

test.each([
  ['exit(130)', 130, ''],
  ['throw new Error("a bug")', 1, 'a bug'],
  ['Promise.reject(new Error("a bug"))', 1, 'a bug'],
])('a process that is in the middle of a commit ends at: %s', async (ending, code, said) => {
  const script = `
    import { exit, exitOnUncaughtError } from ${built('libs/basics/process/exit')};
    import { openLmdb } from ${built('services/storage/backends/lmdb')};
    exitOnUncaughtError();
    const backend = await openLmdb(process.argv[1]);
    const head = Buffer.of(1);
    (async () => {
      for (let expected; ; expected = head) await backend.commit(expected, head, new Map());
    })();
    // By then lmdb has started its write thread, and has not yet been back to JavaScript.
    setImmediate(() => { ${ending} });`;
  const args = ['--input-type=module', '-e', script, await temporaryFolder()];
  const ended = await new Promise((resolve) =>
    execFile(process.execPath, args, { timeout: 30_000, killSignal: 'SIGKILL' }, (error, _stdout, stderr) =>
      resolve({ code: error?.code, stderr }),
    ),
  );
  expect(ended).toEqual({ code, stderr: expect.stringContaining(said) });
});
