import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { dropMountsUnder } from '../../support/power-cut.ts';
import { notIsolated } from '../fleet/machines.ts';

test.skipIf(notIsolated)("a power cut halfway through a volume's unmount leaves no loop device", async () => {
  const cwd = fs.mkdtempSync(join(tmpdir(), 'berth-power-cut-'));
  const sh = (script: string) => execFileSync('sh', ['-ec', script], { cwd, encoding: 'utf8' });
  sh('mkdir pool volume; truncate -s 300M pool.xfs; mkfs.xfs -q pool.xfs; mount -o loop pool.xfs pool');
  sh('truncate -s 8M pool/image; mkfs.ext4 -q pool/image; mount -o loop pool/image volume');
  const otherNodesPod = spawn('unshare', ['--mount', 'sh', '-c', 'echo; read _']);
  onTestFinished(() => {
    otherNodesPod.kill();
    fs.rmSync(cwd, { recursive: true });
  });
  await once(otherNodesPod.stdout, 'data');
  sh('umount volume');

  await dropMountsUnder(cwd);
  await expect.poll(() => sh('losetup --associated pool.xfs')).toBe('');
});
