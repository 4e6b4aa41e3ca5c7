import { existsSync } from 'node:fs';
import { symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createDeferred } from '../../../../libs/basics/async/wait.ts';
import { temporaryFolder } from '../../../../test/support/services.ts';
import { announceStart, spawnShim } from './shim.ts';

test.runIf(existsSync('/dev/full')).each(['helpers', 'pid'])(
  'a command is not run when the disk has no room for its %s file, without which no agent could find it',
  async (file) => {
    const folder = await temporaryFolder();
    await symlink('/dev/full', join(folder, file));
    const command = [...announceStart(folder), 'touch', 'ran'];
    const options = { folder, command, variables: { PATH: process.env.PATH }, logFileBytes: 2 ** 20, stdin: false };
    const exited = createDeferred();
    await spawnShim(options, exited.resolve);
    await exited.promise;
    expect(existsSync(join(folder, 'ran'))).toBe(false);
  },
);
