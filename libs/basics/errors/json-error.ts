import { BerthError, ERROR_CODES, type ErrorCode } from './berth-error.ts';

/** An error as the HTTP form of the API sends it. */
export interface JsonError {
  /** gRPC's name for the status, such as "NOT_FOUND". */
  readonly code: string;
  readonly message: string;
}

const statusName = (code: string): string => code.replace(/\B[A-Z]/g, '_$&').toUpperCase();

export function toJsonError({ code, message }: BerthError): JsonError {
  return { code: statusName(code), message };
}

export function fromJsonError({ code, message }: JsonError): BerthError {
  const known = ERROR_CODES.find((each): each is ErrorCode => each !== 'Ok' && statusName(each) === code);
  return new BerthError(known ?? 'Unknown', message);
}
