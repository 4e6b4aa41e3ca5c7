import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { createScope, sleep } from '../../basics/async/wait.ts';
import { BerthError, errnoOf, refuse } from '../../basics/errors/berth-error.ts';
import { writePrivateFile } from '../../basics/files/private-files.ts';
import type { Access, RepositoryFiles } from './access.ts';
import { createDiagnosis, type FileErrorHandler } from './diagnosis.ts';
import { nameOf } from './faults.ts';
import { findRestic, NOT_INSTALLED, RESTIC_PATH } from './program.ts';

/** After an interrupt, restic has this long to remove its lock. */
const STOP_GRACE_MS = 5_000;
const PROBE_PERIOD_MS = 20_000;
const PROBE_FAILURES_MAX = 3;
const OUTPUT_MAX_BYTES = 32 * 2 ** 20;
/** Each of these becomes the next, so the process keeps its id. */
const WRAPPERS =
  process.platform === 'linux'
    ? ['setpriv', '--pdeathsig', 'KILL', 'ionice', '-t', '-c2', '-n7', 'nice', '-n10']
    : ['nice', '-n10'];

export interface RunContext extends Access {
  /** This repository's own folder on this machine, for its cache and a note of each process that takes a lock. */
  readonly folder: string;
  readonly files: RepositoryFiles;
  readonly signal: AbortSignal;
}

export interface RunOptions {
  readonly cwd?: string;
  /** A file descriptor, or bytes. If the bytes fail, restic is stopped, and never sees them end. */
  readonly input?: number | AsyncIterable<Uint8Array>;
  /** In place of the repository's folder, for the cache and temporary files. */
  readonly scratch?: string;
  /** A command that goes before restic's, and then becomes it. */
  readonly wrapper?: readonly string[];
  readonly onFileError?: FileErrorHandler;
  /** Resolves to a function that is called once restic has ended. */
  onStart?(pid: number): Promise<(succeeded: boolean) => Promise<void>>;
}

/** Nothing is inherited: a variable of the machine's could name another repository, a proxy or a cloud identity. */
function environmentOf(access: Access, scratch: string): Record<string, string> {
  const { passphrase, accessKeyId, secretAccessKey, sessionToken, region } = access.credentials;
  const variables = {
    PATH: RESTIC_PATH,
    TZ: 'UTC',
    TMPDIR: scratch,
    // Go believes this, so every backup records the same path, wherever its files were mounted.
    PWD: '/proc/self/cwd',
    RESTIC_CACHE_DIR: join(scratch, 'cache'),
    RESTIC_PROGRESS_FPS: '2',
    RESTIC_REPOSITORY: nameOf(access),
    RESTIC_PASSWORD: passphrase,
    AWS_ACCESS_KEY_ID: accessKeyId,
    AWS_SECRET_ACCESS_KEY: secretAccessKey,
    AWS_SESSION_TOKEN: sessionToken,
    AWS_DEFAULT_REGION: region,
  };
  return Object.fromEntries(Object.entries(variables).filter(([, value]) => value !== ''));
}

/** restic waits a quarter of an hour for a server that is down, and for ever for one that is frozen. */
async function probe(files: RepositoryFiles, signal: AbortSignal): Promise<void> {
  for (let failures = 0; ; ) {
    await sleep(PROBE_PERIOD_MS, signal);
    if (signal.aborted) return;
    try {
      await files.list('config');
      failures = 0;
    } catch (error) {
      if (++failures === PROBE_FAILURES_MAX) throw error;
    }
  }
}

/** Yields restic's standard output, and then fails if restic did. The process has ended by the time this returns. */
export async function* runRestic(
  context: RunContext,
  args: readonly string[],
  { cwd = '/', input, scratch = context.folder, wrapper = [], onFileError, onStart }: RunOptions = {},
): AsyncIterable<Buffer> {
  const restic = findRestic() ?? refuse(NOT_INSTALLED);
  const { certificate } = context.credentials;
  await mkdir(scratch, { recursive: true, mode: 0o700 });
  if (certificate) await writePrivateFile(join(scratch, 'ca.crt'), certificate);
  const trust = certificate ? ['--cacert', join(scratch, 'ca.crt')] : [];
  const [program = '', ...rest] = [...WRAPPERS, ...wrapper, restic, ...trust, ...args];
  const stdin = typeof input === 'object' ? 'pipe' : (input ?? 'ignore');
  const child = spawn(program, rest, { cwd, env: environmentOf(context, scratch), stdio: [stdin, 'pipe', 'pipe'] });
  await once(child, 'spawn').catch((error) => refuse(`cannot run ${program}: ${errnoOf(error)}`));
  const closed = once(child, 'close');
  const running = createScope();
  let failure: unknown;

  function stop(error: unknown): void {
    if (failure !== undefined) return;
    failure = error;
    child.kill('SIGINT');
    void sleep(STOP_GRACE_MS, running.signal).then(() => child.kill('SIGKILL'));
  }

  async function feed(pieces: AsyncIterable<Uint8Array>): Promise<void> {
    // restic's exit says more than the broken pipe.
    child.stdin?.on('error', () => {});
    for await (const piece of pieces) {
      if (await new Promise((resolve) => child.stdin?.write(piece, resolve))) return;
    }
    child.stdin?.end();
  }

  const cancel = (): void => stop(new BerthError('Cancelled', 'it was stopped'));
  context.signal.addEventListener('abort', cancel);
  if (context.signal.aborted) cancel();
  const diagnosis = createDiagnosis(context, stop, onFileError);
  child.stderr?.setEncoding('utf8').on('data', diagnosis.read);
  probe(context.files, running.signal).catch(stop);
  if (typeof input === 'object') feed(input).catch(stop);
  const noted = onStart?.(child.pid ?? 0).catch(stop);
  try {
    yield* child.stdout ?? [];
    await closed;
  } finally {
    if (child.exitCode === null && child.signalCode === null) cancel();
    await closed;
    running.abort();
    context.signal.removeEventListener('abort', cancel);
    await (await noted)?.(child.exitCode === 0);
  }
  if (failure !== undefined) throw failure;
  if (child.exitCode !== 0) throw diagnosis.conclude(child.signalCode);
}

export async function textOf(output: AsyncIterable<Buffer>): Promise<string> {
  const pieces: Buffer[] = [];
  let bytes = 0;
  for await (const piece of output) {
    bytes += piece.length;
    if (bytes > OUTPUT_MAX_BYTES) refuse(`restic's answer is longer than ${OUTPUT_MAX_BYTES} bytes`);
    pieces.push(piece);
  }
  return Buffer.concat(pieces).toString();
}
