import { getSystemErrorMap } from 'node:util';
import type { BerthError } from '../../basics/errors/berth-error.ts';
import type { Access } from './access.ts';
import { type Fault, faultOf, RepositoryError, scrub } from './faults.ts';

const LINE_MAX_LENGTH = 8_192;
const LINES_KEPT = 5;
const OPERATIONS_REMEMBERED = 1_000;
/** With restic's back-off, this many take under a minute. Left alone, 0.17 and later go on for fifteen. */
const RETRIES_MAX = 5;
const NOT_WORTH_RETRYING: readonly Fault[] = ['full', 'keys', 'bucket', 'denied'];
const RETRY = /^(?<operation>.*) returned error, retrying after \S+: (?<why>.*)$/;
const RESTORE_ERROR = /^ignoring error for (?<item>.*?): (?<why>.*)$/;
/** These only repeat that something failed, or advise. */
const NOISE =
  /^(\S*signal interrupt|Is there a repository|the `unlock`|storage ID|github\.com|runtime\.|main\.|\/|s3:)/;

/** Told of a file that restic could not read or write. What it returns, if anything, stops restic and is its failure. */
export type FileErrorHandler = (path: string, why: string) => BerthError | undefined;

interface JsonLine {
  readonly message_type?: string;
  readonly message?: string;
  readonly item?: string;
  /** 0.14 prints Go's own error value, in which `Err` may be an errno. */
  readonly error?: { readonly message?: string; readonly Err?: unknown };
}

interface Diagnosis {
  read(text: string): void;
  /** Why restic failed, once it has. */
  conclude(signal: string | null): BerthError;
}

/** A line of restic's `--json` output. Anything else is an empty object. */
export function parseLine<Line extends object>(line: string): Partial<Line> {
  try {
    return line.startsWith('{') ? JSON.parse(line) : {};
  } catch {
    return {};
  }
}

/** A function that takes text in pieces, and visits each line of it. */
export function splitLines(visit: (line: string) => void): (text: string) => void {
  let rest = '';
  return (text) => {
    const lines = (rest + text).split('\n');
    rest = (lines.pop() ?? '').slice(0, LINE_MAX_LENGTH);
    for (const line of lines) visit(line.slice(0, LINE_MAX_LENGTH).trim());
  };
}

function whyOf({ error }: JsonLine): string {
  return error?.message ?? getSystemErrorMap().get(-Number(error?.Err))?.[1] ?? 'restic gave no reason';
}

/** Reads restic's standard error, and calls `stop` as soon as it is clear that going on is of no use. */
export function createDiagnosis(
  access: Access,
  stop: (error: BerthError) => void,
  onFileError?: FileErrorHandler,
): Diagnosis {
  const retries = new Map<string, number>();
  const lines: string[] = [];

  function onRetry(operation: string, why: string): void {
    if (retries.size >= OPERATIONS_REMEMBERED) retries.clear();
    const count = (retries.get(operation) ?? 0) + 1;
    retries.set(operation, count);
    const fault = faultOf(why);
    // A read fails as "EOF" whether the file or the connection was cut short, so that too is tried again.
    if (count < RETRIES_MAX && !NOT_WORTH_RETRYING.includes(fault)) return;
    const isDamage = fault === 'damaged' && operation.startsWith('Load');
    const cause = isDamage || NOT_WORTH_RETRYING.includes(fault) ? fault : 'unreachable';
    stop(new RepositoryError(access, cause, `${operation}: ${why}`));
  }

  function onFile(path: string, why: string): void {
    const error = onFileError?.(scrub(access, path), scrub(access, why));
    stop(error ?? new RepositoryError(access, faultOf(why), `${path}: ${why}`));
  }

  const read = splitLines((line) => {
    const json = parseLine<JsonLine>(line);
    const retry = RETRY.exec(line)?.groups;
    const file = RESTORE_ERROR.exec(line)?.groups;
    if (json.message_type === 'error') onFile(json.item ?? '', whyOf(json));
    else if (file) onFile(file.item ?? '', file.why ?? '');
    else if (retry) onRetry(retry.operation ?? '', retry.why ?? '');
    else if (line !== '' && !NOISE.test(line) && lines.push(json.message ?? line) > LINES_KEPT) lines.shift();
  });

  return {
    read,
    conclude(signal) {
      if (signal) return new RepositoryError(access, 'other', `it was killed by ${signal}`);
      const said = lines.join('; ').replaceAll('Fatal: ', '');
      return new RepositoryError(access, faultOf(said), said);
    },
  };
}
