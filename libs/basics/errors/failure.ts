import { BerthError, ERROR_CODES, type ErrorCode, messageOf } from './berth-error.ts';

/** An error as it is sent to another process. `code` is a gRPC status. */
export interface Failure {
  readonly code: number;
  readonly message: string;
}

/** A failed system call is an expected fault, like a BerthError. Anything else that is thrown is a bug. */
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
