import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { type FileHandle, open, stat } from 'node:fs/promises';
import type { Server } from 'node:net';
import { text } from 'node:stream/consumers';
import type { ContainerInspectInfo } from 'dockerode';
import { type Aliases, createAliases } from '../../../../../libs/model/routes/aliases.ts';
import { findProgram, IS_ROOT } from '../../../system/shell.ts';
import type { EngineInfo } from '../engine/discovery.ts';
import { belongsTo } from '../local-process.ts';

const PROGRAM_TIMEOUT_MS = 30_000;

/** A socket stays in the namespace it was made in, so a short-lived process makes one there and hands it over. */
const LISTEN_SCRIPT = `
const server = require('node:net').createServer();
server.listen(0, '0.0.0.0', () => process.send('listening', server));
process.on('disconnect', () => process.exit());`;

/** What gives containers the names of Services: two programs, and an address for each name. */
export interface NameTools {
  readonly nsenter: string;
  readonly iptablesRestore: string;
  readonly aliases: Aliases;
}

/** The tools, or why this node cannot enter its pods' networks. */
export function findNameTools(engine: EngineInfo): NameTools | { readonly lacking: string } {
  if (!engine.sharesKernel) return { lacking: 'the engine runs in a virtual machine' };
  const uid = process.getuid?.();
  if (uid !== 0 && engine.ownerUid !== uid) return { lacking: 'the engine runs as root and Berth does not' };
  const path = `${process.env.PATH ?? ''}:/usr/sbin:/sbin`;
  const [nsenter, iptablesRestore] = [findProgram('nsenter', path), findProgram('iptables-restore', path)];
  if (nsenter && iptablesRestore) return { nsenter, iptablesRestore, aliases: createAliases() };
  return { lacking: `${nsenter ? 'iptables' : 'nsenter'} is not installed` };
}

/** A pod's network, held open so that a reused process id cannot lead into another. */
interface NetworkNamespace {
  /** Resolves to a server in this process that listens on a free port in the pod's network. */
  listen(): Promise<Server>;
  /** Replaces the pod's NAT table in one step. The machine's own rules are never touched. */
  setRules(rules: string): Promise<void>;
  close(): Promise<void>;
}

async function untilSuccess(child: ChildProcess): Promise<void> {
  const [[code, signal], stderr] = await Promise.all([once(child, 'close'), child.stderr ? text(child.stderr) : '']);
  if (code !== 0) throw new Error(stderr.trim() || `nsenter ended with ${code ?? signal}`);
}

async function openHandles({ Id, State }: ContainerInspectInfo, kinds: readonly string[]): Promise<FileHandle[]> {
  const handles: FileHandle[] = [];
  try {
    for (const kind of kinds) handles.push(await open(`/proc/${State.Pid}/ns/${kind}`, 'r'));
    const isOurs = (await handles[0]?.stat())?.ino === (await stat('/proc/self/ns/net')).ino;
    if (isOurs || !(await belongsTo(State.Pid, Id))) throw new Error("the engine's processes are not visible");
    return handles;
  } catch (error) {
    await Promise.all(handles.map((handle) => handle.close()));
    throw error;
  }
}

export async function openNetworkNamespace(
  sandbox: ContainerInspectInfo,
  tools: NameTools,
  lockFile: string,
): Promise<NetworkNamespace> {
  // Without root, the rights over the network come from the engine's user namespace.
  const kinds = IS_ROOT ? ['net'] : ['net', 'user'];
  const handles = await openHandles(sandbox, kinds);

  function enter(command: readonly string[], channel: 'ipc'[] = []): ChildProcess {
    const entries = kinds.map((kind, index) => `--${kind}=/proc/self/fd/${3 + index}`);
    return spawn(tools.nsenter, [...entries, '--preserve-credentials', '--', ...command], {
      stdio: ['pipe', 'ignore', 'pipe', ...handles.map(({ fd }) => fd), ...channel],
      env: { XTABLES_LOCKFILE: lockFile },
      timeout: PROGRAM_TIMEOUT_MS,
    });
  }

  return {
    listen: () =>
      new Promise((resolve, reject) => {
        const child = enter([process.execPath, '--eval', LISTEN_SCRIPT], ['ipc']);
        untilSuccess(child).then(() => reject(new Error('no socket was handed over')), reject);
        child.once('message', (_text, server) => {
          child.once('exit', () => resolve(server as Server)).kill('SIGKILL');
        });
      }),
    setRules(rules) {
      const child = enter([tools.iptablesRestore]);
      // If the program stops reading, its exit says why.
      child.stdin?.on('error', () => {}).end(rules);
      return untilSuccess(child);
    },
    close: async () => void (await Promise.all(handles.map((handle) => handle.close()))),
  };
}
