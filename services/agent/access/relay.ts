import type { Readable, Writable } from 'node:stream';
import { untilAborted } from '../../../libs/basics/async/wait.ts';
import type { ExecSession } from '../runtimes/runtime.ts';
import type { Tunnel } from './answer.ts';

/** Feeds the session's input to `target`. Once that is closed, the rest is dropped, as a closed pipe would drop it. */
export async function relayInput(
  tunnel: Tunnel,
  target: Writable | undefined,
  resize?: ExecSession['resize'],
): Promise<void> {
  for await (const input of tunnel.input) {
    if (input.case === 'resize') resize?.(input.value);
    else if (input.case === 'endOfInput') target?.end();
    else if (input.case === 'stdin' && target?.writable) await new Promise((done) => target.write(input.value, done));
  }
}

export async function relayOutput(source: Readable, name: 'stdout' | 'stderr', tunnel: Tunnel): Promise<void> {
  // The default iterator would destroy a socket whose other half is still in use.
  for await (const data of source.iterator({ destroyOnReturn: false })) await tunnel.send({ case: name, value: data });
}

/** Connects a command or an attachment to the tunnel. Its exit code is sent after all its output. */
export async function relaySession(session: ExecSession, tunnel: Tunnel): Promise<number> {
  void tunnel.send({ case: 'started', value: {} });
  void relayInput(tunnel, session.stdin, session.resize);
  await Promise.all([relayOutput(session.stdout, 'stdout', tunnel), relayOutput(session.stderr, 'stderr', tunnel)]);
  return Promise.race([session.exitCode, untilAborted(tunnel.signal).then(() => 0)]);
}
