import { createInterface } from 'node:readline';
import { Writable } from 'node:stream';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';

/** Reads a line from the terminal. With `secret`, the typing is not echoed. */
export function prompt(question: string, { secret = false } = {}): Promise<string> {
  const output = secret ? new Writable({ write: (_chunk, _encoding, done) => done() }) : process.stderr;
  const lines = createInterface({ input: process.stdin, output, terminal: true });
  if (secret) process.stderr.write(question);
  return new Promise<string>((resolve, reject) => {
    lines.on('close', () => reject(new BerthError('Cancelled', 'cancelled')));
    lines.question(question, (answer) => resolve(answer.trim()));
  }).finally(() => {
    lines.close();
    if (secret) process.stderr.write('\n');
  });
}

export const confirm = async (question: string): Promise<boolean> =>
  /^y(es)?$/i.test(await prompt(`${question} [y/N] `));
