import { BerthError, ERROR_CODES, type ErrorCode, messageOf } from './berth-error.ts';

/** An error as it crosses to another process. */
export interface Failure {
  readonly code: number;
  readonly message: string;
}

/** The operating system's refusals are expected faults, like a BerthError. Anything else that is thrown is a bug. */
export function codeOf(error: unknown): ErrorCode {
  if (error instanceof BerthError) return error.code;
  return error instanceof Error && 'syscall' in error ? 'FailedPrecondition' : 'Internal';
}

export function failureOf(error: unknown, code: ErrorCode = codeOf(error)): Failure {
  return { code: ERROR_CODES.indexOf(code), message: messageOf(error) };
}

export function codeOfFailure({ code }: Failure): ErrorCode {
  const name = ERROR_CODES[code] ?? 'Ok';
  return name === 'Ok' ? 'Unknown' : name;
}
