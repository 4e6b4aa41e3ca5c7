/** gRPC's status codes in gRPC's order, so an error means the same on both sides of a call. */
export const ERROR_CODES = [
  'Ok',
  'Cancelled',
  'Unknown',
  'InvalidArgument',
  'DeadlineExceeded',
  'NotFound',
  'AlreadyExists',
  'PermissionDenied',
  'ResourceExhausted',
  'FailedPrecondition',
  'Aborted',
  'OutOfRange',
  'Unimplemented',
  'Internal',
  'Unavailable',
  'DataLoss',
  'Unauthenticated',
] as const;

export type ErrorCode = Exclude<(typeof ERROR_CODES)[number], 'Ok'>;

/** An expected fault, with a message fit to show a user. Anything else that is thrown is a bug. */
export class BerthError extends Error {
  override readonly name = 'BerthError';
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is BerthError {
  return error instanceof BerthError && codes.includes(error.code);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The operating system's name for a failure, such as "ENOENT". */
export function errnoOf(error: unknown): string | undefined {
  return error instanceof Error && 'code' in error && typeof error.code === 'string' ? error.code : undefined;
}

/** Throws InvalidArgument, for a request that is wrong in itself. */
export function invalid(message: string): never {
  throw new BerthError('InvalidArgument', message);
}

/** Throws FailedPrecondition, for a request that is well formed but cannot be met in the current state. */
export function refuse(message: string): never {
  throw new BerthError('FailedPrecondition', message);
}
