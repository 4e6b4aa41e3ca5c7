import { existsSync } from 'node:fs';
import type { Command } from 'commander';
import { sleep } from '../../libs/basics/async/wait.ts';
import { BerthError, errnoOf } from '../../libs/basics/errors/berth-error.ts';
import { homeOf } from '../../libs/basics/process/home.ts';
import { createLogger } from '../../libs/basics/process/logger.ts';
import { birthOf, lockHolder, takeProcessLock } from '../../libs/basics/process/process-lock.ts';
import { UP_LOCK } from '../../server/host.ts';
import { addExamples } from '../connection/session.ts';

const POLL_MS = 50;

async function interrupt(pid: number): Promise<void> {
  const birth = birthOf(pid);
  try {
    process.kill(pid, 'SIGINT');
    // One that was suspended, as by Ctrl-Z, would never act on it.
    process.kill(pid, 'SIGCONT');
  } catch (cause) {
    if (errnoOf(cause) === 'EPERM')
      throw new BerthError('PermissionDenied', `process ${pid} belongs to another user`, { cause });
    if (errnoOf(cause) !== 'ESRCH') throw cause;
  }
  console.error(`Waiting for Berth (process ${pid}) and its pods to stop.`);
  while (birth !== undefined && birthOf(pid) === birth) await sleep(POLL_MS);
}

async function down(): Promise<void> {
  const home = homeOf();
  if (!existsSync(home)) return console.log(`Nothing has run in ${home}.`);
  const pid = await lockHolder(home, UP_LOCK);
  if (pid !== undefined) await interrupt(pid);
  const lock = await takeProcessLock(home, UP_LOCK, `Berth was started again in ${home}`);
  try {
    const { stopLeftoverPods } = await import('../../services/agent/main.ts');
    await stopLeftoverPods(home, createLogger({ level: 'warn' }));
  } finally {
    await lock.release();
  }
  console.log(`Berth and its local pods are stopped. Its state is kept in ${home}.`);
}

export function register(program: Command): void {
  const command = program
    .command('down')
    .description('Stop "berth up" and its local pods. Stored state is kept.')
    .action(down);
  addExamples(command, 'berth down');
}
