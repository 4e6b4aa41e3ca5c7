import { execFileSync } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createTeardown, type Teardown } from '../cli/host/host.ts';
import { createLogger } from '../libs/log/logger.ts';
import { BERTH, environmentFor } from '../test/support/deployments.ts';

export const log = createLogger({ level: 'warn' });

export interface Rig {
  readonly home: string;
  readonly env: NodeJS.ProcessEnv;
  readonly teardown: Teardown;
}

/** Gives `work` a fresh home, and leaves nothing of it behind. */
export async function withRig<Result>(work: (rig: Rig) => Promise<Result>): Promise<Result> {
  const home = await mkdtemp(join(tmpdir(), 'berth-bench-'));
  const env = environmentFor(home);
  const teardown = createTeardown(log);
  try {
    return await work({ home, env, teardown });
  } finally {
    await teardown.close();
    execFileSync(process.execPath, [BERTH, 'down'], { env, stdio: 'ignore' });
    await rm(home, { recursive: true, force: true });
  }
}
