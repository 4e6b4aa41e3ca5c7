import { type ChildProcess, spawn } from 'node:child_process';
import { readlink } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { text } from 'node:stream/consumers';
import { shellQuote } from '../../../libs/basics/text/shell-quote.ts';
import { before, SYSTEM_PATH } from '../system/shell.ts';

const CONNECT_TIMEOUT_MS = 10_000;

/** A socket stays in the namespace it was made in. It is paused, so that a server's first words are not read here. */
const CONNECT_SCRIPT = `
const socket = new (require('node:net').Socket)().pause();
socket.connect(Number(process.argv[1]), '127.0.0.1', () => process.send('connected', socket));
socket.on('error', ({ code }) => { console.error(code); process.exit(1); });
process.on('disconnect', () => process.exit());`;

/** A pod's network namespace, by a process that is in it. */
export interface NetworkNamespace {
  readonly path: string;
  /** The kernel's name for it, such as "net:[4026532301]". */
  readonly name: string;
}

/** Fails if the process has gone, or shares the agent's network. */
export async function networkNamespaceOf(pid: number): Promise<NetworkNamespace> {
  const path = `/proc/${pid}/ns/net`;
  const [name, ours] = await Promise.all([readlink(path), readlink('/proc/self/ns/net')]);
  if (name === ours) throw new Error(`process ${pid} has no network of its own`);
  return { path, name };
}

/** Arguments that enter it. They check where they have arrived, since the process id may be another's by then. */
export function enterNetwork({ path, name }: NetworkNamespace): string[] {
  const arrived = `[ "$(readlink /proc/self/ns/net)" = ${shellQuote(name)} ]`;
  return [
    'nsenter',
    `--net=${path}`,
    '--',
    ...before(`{ ${arrived} || ! echo "berth: the pod's network is gone" >&2; }`),
  ];
}

/** Connects to a port on the namespace's own loopback, through a short-lived process that hands the socket over. */
export function connectInside(namespace: NetworkNamespace, port: number): Promise<Socket> {
  const [program = '', ...args] = [...enterNetwork(namespace), process.execPath, '--eval', CONNECT_SCRIPT, `${port}`];
  const child: ChildProcess = spawn(program, args, {
    stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
    env: { PATH: SYSTEM_PATH },
    timeout: CONNECT_TIMEOUT_MS,
  });
  const complaint = child.stderr ? text(child.stderr) : '';
  return new Promise((resolve, reject) => {
    child.on('error', reject).on('close', async () => reject(new Error((await complaint).trim() || 'no answer')));
    child.once('message', (_text, handle) => {
      child.kill('SIGKILL');
      resolve(Object.assign(handle as Socket, { allowHalfOpen: true }).on('error', () => {}));
    });
  });
}
