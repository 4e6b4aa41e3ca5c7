import { sleep } from '../../libs/basics/async/wait.ts';
import { BerthError, errnoOf } from '../../libs/basics/errors/berth-error.ts';
import { createLogger } from '../../libs/basics/process/logger.ts';
import { birthOf, lockHolder, takeProcessLock } from '../../libs/basics/process/process-lock.ts';
import { UP_LOCK } from '../lifecycle/shutdown.ts';

const POLL_MS = 50;

async function interrupt(pid: number): Promise<void> {
  const birth = birthOf(pid);
  try {
    process.kill(pid, 'SIGINT');
    // A process that was suspended, as by Ctrl-Z, would never act on the SIGINT.
    process.kill(pid, 'SIGCONT');
  } catch (cause) {
    if (errnoOf(cause) === 'EPERM')
      throw new BerthError('PermissionDenied', `process ${pid} belongs to another user`, { cause });
    if (errnoOf(cause) !== 'ESRCH') throw cause;
  }
  console.error(`Waiting for Berth (process ${pid}) and its pods to stop.`);
  while (birth !== undefined && birthOf(pid) === birth) await sleep(POLL_MS);
}

/** `berth down`: interrupts the process that runs from `home`, if any, and stops the pods that are left. */
export async function stopBerth(home: string): Promise<void> {
  const pid = await lockHolder(home, UP_LOCK);
  if (pid !== undefined) await interrupt(pid);
  const lock = await takeProcessLock(home, UP_LOCK, `Berth was started again in ${home}`);
  try {
    const { stopLeftoverPods } = await import('../../services/agent/node/leftovers.ts');
    await stopLeftoverPods(home, createLogger({ level: 'warn' }));
  } finally {
    await lock.release();
  }
}
