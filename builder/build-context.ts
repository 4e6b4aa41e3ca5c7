import { spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { mkdir, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { BerthError, errnoOf } from '../libs/basics/errors/berth-error.ts';

/** The folders and variables of one build. */
export interface BuildContext {
  /** The code, which becomes the slug. */
  readonly app: string;
  /** Saved after the build, and restored for the app's next one. */
  readonly cache: string;
  readonly scratch: string;
  readonly config: Readonly<Record<string, string>>;
  /** The environment for commands. It holds neither the app's config nor the build's token. */
  readonly environment: NodeJS.ProcessEnv;
}

export interface BuildOutput {
  readonly language: string;
  /** The process types to use if no Procfile names any. */
  readonly defaults: ReadonlyMap<string, string>;
}

export function printHeading(heading: string): void {
  console.log(`-----> ${heading}`);
}

export function has({ app }: BuildContext, file: string): boolean {
  return existsSync(join(app, file));
}

export async function addFile(
  { app }: BuildContext,
  file: string,
  content: string | Buffer,
  mode = 0o644,
): Promise<void> {
  await mkdir(dirname(join(app, file)), { recursive: true });
  await writeFile(join(app, file), content, { mode });
}

interface RunOptions {
  readonly variables?: NodeJS.ProcessEnv;
  /** Return standard output instead of showing it. */
  readonly capture?: boolean;
  /** What to call the command in a failure. */
  readonly label?: string;
}

/** Runs a command in the app's folder, and fails the build unless it succeeds. */
export function run(
  { app, environment }: BuildContext,
  [program, ...args]: readonly [string, ...string[]],
  { variables, capture = false, label = [program, ...args].join(' ') }: RunOptions = {},
): Promise<string> {
  return new Promise((resolve, reject) => {
    const env = { ...environment, ...variables };
    const child = spawn(program, args, { cwd: app, env, stdio: ['ignore', capture ? 'pipe' : 'inherit', 'inherit'] });
    let output = '';
    child.stdout?.setEncoding('utf8').on('data', (text) => {
      output += text;
    });
    child.on('error', (cause) => {
      const why = errnoOf(cause) === 'ENOENT' ? 'it is not installed where the build runs' : cause.message;
      reject(new BerthError('Unimplemented', `cannot run ${program}: ${why}`, { cause }));
    });
    child.on('close', (code, signal) => {
      if (code === 0) return resolve(output);
      const end = signal ? `was killed by ${signal}` : `exited with code ${code}`;
      reject(new BerthError('FailedPrecondition', `${label} ${end}`));
    });
  });
}
