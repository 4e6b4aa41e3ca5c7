import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { type Started, startProcess } from '../../test/support/processes.ts';
import type { Action, Request } from './prober.ts';

const PROBER = fileURLToPath(new URL('prober.js', import.meta.url));

/** Runs programs in a network namespace. They are outside any pod's cgroup, so a pod's limits do not slow them. */
export interface Host {
  start(...command: string[]): Started;
  /** One call at a time. */
  call(action: Action, request: Request): Promise<number>;
  close(): Promise<void>;
}

export function startHost(namespacePath: string): Host {
  const enter = `--net=${namespacePath}`;
  const prober = spawn('nsenter', [enter, process.execPath, PROBER], { stdio: ['ignore', 'ignore', 'inherit', 'ipc'] });
  const exited = once(prober, 'exit');
  return {
    start: (...command) => startProcess('nsenter', [enter, ...command]),
    async call(action, request) {
      prober.send({ action, request });
      const answer = await Promise.race([once(prober, 'message'), exited.then(() => undefined)]);
      if (answer === undefined) throw new Error(`${action} failed for ${request.host}:${request.port}`);
      return answer[0];
    },
    async close() {
      prober.kill();
      await exited;
    },
  };
}
