import { type ChildProcess, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { ownerFileOf } from '../../../services/agent/network/host/ownership.ts';
import { runTool } from '../../../services/agent/system/shell.ts';
import { projectRoot } from '../../support/programs.ts';

export { notIsolated } from '../fleet/machines.ts';

const TALKER = join(projectRoot, 'test/heavy/network/talker.mjs');

export interface DialOptions {
  readonly protocol?: 'TCP' | 'UDP';
  /** The local address to send from. */
  readonly from?: string;
  /** Keeps the socket under this name, and uses it again in each dial that names it. */
  readonly flow?: string;
  readonly timeoutMs?: number;
}

/** A network namespace that stands for a machine or a pod. */
export interface Namespace {
  /** As `ip netns` knows it. */
  readonly id: string;
  readonly path: string;
  run(command: readonly string[], input?: string): Promise<string>;
  /** Runs each line as a command of `ip`. */
  ip(...lines: string[]): Promise<string>;
  nft(script: string): Promise<string>;
  listen(port: number, protocol?: 'TCP' | 'UDP', host?: string): Promise<void>;
  /** Resolves to "<the server's name> <the address that it saw>", "refused" or "silent". */
  dial(host: string, port: number, options?: DialOptions): Promise<string>;
  close(): Promise<void>;
}

/** `name` is what its servers answer. Only for a suite under `run_isolated`. */
export async function createNamespace(name: string): Promise<Namespace> {
  if (process.env.TEST_ISOLATED !== 'true') throw new Error('network tests run only in namespaces of their own');
  const id = `${name}-${randomBytes(3).toString('hex')}`;
  const path = `/run/netns/${id}`;
  await runTool(['ip', 'netns', 'add', id]);
  // The kernel reuses the inode of a namespace that has ended, which an agent of another test may have claimed.
  await rm(ownerFileOf((await stat(path)).ino), { force: true });
  const run = (command: readonly string[], input?: string) => runTool(['nsenter', `--net=${path}`, ...command], input);
  const ip = (...lines: string[]) => run(['ip', '-batch', '-'], `${lines.join('\n')}\n`);
  await ip('link set lo up');

  let talker: ChildProcess | undefined;
  const waiting = new Map<number, (answer: { result: string; failure?: string }) => void>();
  function ask(action: string, request: object): Promise<string> {
    talker ??= spawn('nsenter', [`--net=${path}`, process.execPath, TALKER, name], {
      stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
      env: { PATH: process.env.PATH },
    }).on('message', (answer: { id: number; result: string }) => waiting.get(answer.id)?.(answer));
    return new Promise((resolve, reject) => {
      const id = waiting.size;
      waiting.set(id, ({ result, failure }) => (failure ? reject(new Error(failure)) : resolve(result)));
      talker?.send({ id, action, request });
    });
  }

  return {
    id,
    path,
    run,
    ip,
    nft: (script) => run(['nft', '-f', '-'], script),
    listen: async (port, protocol = 'TCP', host = '0.0.0.0') => void (await ask('listen', { protocol, port, host })),
    dial: (host, port, options) => ask('dial', { protocol: 'TCP', timeoutMs: 10_000, host, port, ...options }),
    async close() {
      if (talker?.kill('SIGKILL')) await once(talker, 'exit');
      await runTool(['ip', 'netns', 'delete', id]);
    },
  };
}
