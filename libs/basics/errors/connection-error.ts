import { BerthError, type ErrorCode } from './berth-error.ts';

export type ConnectionFault = 'dns' | 'connect' | 'tls' | 'timeout' | 'dropped' | 'other';

/** A call failed on its way to the server or back, as opposed to being refused by the server. */
export class ConnectionError extends BerthError {
  readonly fault: ConnectionFault;
  /** The low-level reason alone, such as "connect ECONNREFUSED 10.0.0.1:7400", if one is known. */
  readonly reason?: string;

  constructor(code: ErrorCode, message: string, options: ErrorOptions & { fault: ConnectionFault; reason?: string }) {
    super(code, message, options);
    this.fault = options.fault;
    this.reason = options.reason;
  }
}
