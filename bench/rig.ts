import { execFileSync } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createDeferred } from '../libs/basics/async/wait.ts';
import { createLogger } from '../libs/basics/process/logger.ts';
import { createTeardown, type Teardown } from '../server/lifecycle/shutdown.ts';
import { BERTH, environmentFor } from '../test/support/deployments.ts';

const SIGNALS = ['SIGINT', 'SIGTERM'];

export const log = createLogger({ level: 'warn' });

export interface Rig {
  readonly home: string;
  readonly env: NodeJS.ProcessEnv;
  readonly teardown: Teardown;
}

/** Runs `work` with a new home folder, and afterwards stops and removes everything in it. */
export async function withRig<Result>(work: (rig: Rig) => Promise<Result>): Promise<Result> {
  const home = await mkdtemp(join(tmpdir(), 'berth-bench-'));
  const env = environmentFor(home);
  const teardown = createTeardown(log);
  const interrupted = createDeferred<never>();
  const interrupt = (signal: string): void => interrupted.reject(new Error(`stopped by ${signal}`));
  for (const signal of SIGNALS) process.on(signal, interrupt);
  try {
    return await Promise.race([work({ home, env, teardown }), interrupted.promise]);
  } finally {
    await teardown.close();
    execFileSync(process.execPath, [BERTH, 'down'], { env, stdio: 'ignore' });
    await rm(home, { recursive: true, force: true });
    for (const signal of SIGNALS) process.off(signal, interrupt);
  }
}
