import type { Readable, Writable } from 'node:stream';
import { untilAborted } from '../../../libs/basics/async/wait.ts';
import type { Session } from '../runtimes/runtime.ts';
import type { Line } from './answer.ts';

/** Feeds the session's input to `target`. Once that is closed, the rest is dropped, as a closed pipe would drop it. */
export async function relayInput(line: Line, target: Writable | undefined, resize?: Session['resize']): Promise<void> {
  for await (const input of line.input) {
    if (input.case === 'resize') resize?.(input.value);
    else if (input.case === 'endOfInput') target?.end();
    else if (input.case === 'stdin' && target?.writable) await new Promise((done) => target.write(input.value, done));
  }
}

export async function relayOutput(source: Readable, name: 'stdout' | 'stderr', line: Line): Promise<void> {
  // The default iterator would destroy a socket whose other half is still in use.
  for await (const data of source.iterator({ destroyOnReturn: false })) await line.send({ case: name, value: data });
}

/** Joins a command or an attachment to the line. Its exit code comes after all its output. */
export async function relaySession(session: Session, line: Line): Promise<number> {
  void line.send({ case: 'started', value: {} });
  void relayInput(line, session.stdin, session.resize);
  await Promise.all([relayOutput(session.stdout, 'stdout', line), relayOutput(session.stderr, 'stderr', line)]);
  return Promise.race([session.exitCode, untilAborted(line.signal).then(() => 0)]);
}
