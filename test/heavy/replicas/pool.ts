// One node's copies on a real pool, with no agent around them.
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, onTestFinished } from 'vitest';
import { silentLogger } from '../../../libs/basics/process/logger.ts';
import { resolveSettings } from '../../../libs/basics/process/settings.ts';
import { type Copies, openCopies, releaseCopies } from '../../../services/agent/disks/copies/copies.ts';
import type { CopyPlace } from '../../../services/agent/disks/copies/records.ts';
import { diskSettings } from '../../../services/agent/disks/settings.ts';
import { MIB } from '../../support/loop-disk.ts';

export function newPlace(given: Partial<CopyPlace> = {}): CopyPlace {
  const place = { type: 'Directory', pool: 'default', bytes: 16 * MIB, block: false, fsType: '' } as const;
  return { id: randomUUID(), mountOptions: [], ...place, ...given };
}

export function usePool() {
  // With a space, at which xfs_io would split a path.
  const nodeFolder = mkdtempSync(join(tmpdir(), 'berth pool-'));
  const settings = resolveSettings(diskSettings);
  const pool = {
    copies: undefined as unknown as Copies,
    /** As an agent that starts again, and remembers nothing. */
    async restart() {
      pool.copies = await openCopies({ node: 'n1', nodeFolder, settings, log: silentLogger, isForgotten: () => false });
    },
    async newVolume(given: Partial<CopyPlace> = {}) {
      const { records, directories } = pool.copies;
      const record = await records.save({ ...newPlace(given), stage: 'ready', generation: 1, users: [] });
      await directories.create(record);
      return { ...record, ...(await directories.attach(record)), image: `${await directories.deviceOf(record)}` };
    },
  };
  beforeAll(pool.restart);
  afterAll(async () => {
    await releaseCopies(nodeFolder);
    rmSync(nodeFolder, { recursive: true });
  });
  return pool;
}

/** Runs `step` over and over in another process, which has each file open as `fds[N]`, and counts in `round`. */
export async function keepWriting(files: string[], flags: string, step: string): Promise<() => Promise<void>> {
  const script = `const fs = require('fs'), fds = process.argv.slice(1).map((file) => fs.openSync(file, '${flags}'));
    for (let round = 1; ; round++) { ${step}; if (round === 1) fs.writeSync(1, 'began'); }`;
  const writer = spawn(process.execPath, ['-e', script, ...files], { stdio: ['ignore', 'pipe', 'inherit'] });
  const exited = once(writer, 'exit');
  async function stop(): Promise<void> {
    writer.kill('SIGKILL');
    await exited;
  }
  onTestFinished(stop);
  await once(writer.stdout, 'data');
  return stop;
}
