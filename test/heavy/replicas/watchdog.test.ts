import { execFileSync, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { attachLoop, detachLoops, unmount } from '../../../services/agent/disks/drivers/mounts.ts';
import { endWatchdog, openWatchdog } from '../../../services/agent/disks/lease/watchdog.ts';
import { bootClockMs } from '../../../services/agent/disks/replicas/clock.ts';
import { notIsolated } from '../fleet/machines.ts';

const sh = (script: string, ...args: string[]) => execFileSync('sh', ['-ec', script, 'sh', ...args]);

/** A run with a child that has dropped its variables, as a database's workers do. `closed` waits for both. */
function startRun(script = ':') {
  const id = randomUUID();
  const options = { env: { PATH: process.env.PATH, BERTH_RUN_ID: id }, detached: true };
  const child = spawn('sh', ['-c', `env -i setsid sleep 600 & ${script}; wait`], options);
  return { child, marks: [`variable:${id}`], closed: once(child, 'close') };
}

function takesWrites(descriptor: number): boolean {
  try {
    return fs.writeSync(descriptor, 'late', 0) > 0;
  } catch {
    return false;
  }
}

test.skipIf(notIsolated)(
  'at its deadline, the watchdog stops the writes and the runs of that volume alone',
  async () => {
    const top = fs.mkdtempSync(join(tmpdir(), 'berth watchdog-'));
    const at = (name: string) => join(top, name);
    onTestFinished(async () => {
      await endWatchdog(top);
      for (const name of ['outer/bare', 'ext4', 'xfs', 'outer']) await unmount(at(name));
      await detachLoops(at('block.img'));
      fs.rmSync(top, { recursive: true });
    });
    for (const [name, type] of Object.entries({ ext4: 'ext4', xfs: 'xfs', outer: 'ext4' }))
      sh('truncate -s 300M "$1.img"; "mkfs.$2" -q "$1.img"; mkdir "$1"; mount -o loop "$1.img" "$1"', at(name), type);
    sh('mkdir "$1/outer/bare"; truncate -s 1M "$1/block.img"', top);
    const device = fs.openSync(await attachLoop(at('block.img')), 'r+');
    const files = ['ext4', 'xfs'].map((name) => fs.openSync(at(`${name}/file`), 'w'));
    onTestFinished(() => void [device, ...files].map((descriptor) => fs.closeSync(descriptor)));
    for (const descriptor of [device, ...files]) fs.writeSync(descriptor, 'in time');
    // No signal ends a process that writes to a frozen file system.
    sh('fsfreeze --freeze "$1"', at('xfs'));
    const runs = {
      ext4: startRun(),
      xfs: startRun(`echo >'${at('xfs/blocked')}'`),
      block: startRun(),
      kept: startRun(),
    };

    const watchdog = openWatchdog(top);
    const [soon, late] = [bootClockMs() + 300, bootClockMs() + 600_000].map((deadlineMs) => ({
      deadlineMs,
      generation: 1,
    }));
    const leases = [
      { id: 'kept', block: false, path: at('outer'), marks: runs.kept.marks, ...late },
      { id: 'bare', block: false, path: at('outer/bare'), marks: [], ...soon },
      { id: 'ext4', block: false, path: at('ext4'), marks: runs.ext4.marks, ...soon },
      { id: 'xfs', block: false, path: at('xfs'), marks: runs.xfs.marks, ...soon },
      { id: 'block', block: true, path: at('block.img'), marks: runs.block.marks, ...soon },
    ];
    watchdog.replace(leases);
    await watchdog.start(() => {});
    expect(openWatchdog(top).leases).toEqual(watchdog.leases);

    await Promise.all([runs.ext4.closed, runs.xfs.closed, runs.block.closed]);
    await expect.poll(() => [device, ...files].map(takesWrites)).toEqual([false, false, false]);
    expect(leases.filter(({ id }) => !watchdog.isStopped(id)).map(({ id }) => id)).toEqual(['kept']);

    // A run that its engine starts after the deadline.
    const straggler = startRun();
    watchdog.replace(leases.map((lease) => (lease.id === 'ext4' ? { ...lease, marks: straggler.marks } : lease)));
    await straggler.closed;
    // The file system that a bare mount point is on has not been shut down in the volume's place.
    fs.writeFileSync(at('outer/file'), 'still open');
    expect(runs.kept.child.signalCode).toBeNull();

    await endWatchdog(top);
    await runs.kept.closed;
    expect(watchdog.isRunning()).toBe(false);
  },
);
