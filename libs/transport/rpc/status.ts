// Turns grpc-js's errors into Berth's. grpc-js reduces a failed lookup, connection or handshake to the status Unavailable
// and a sentence, and drops the error with its code. So this file, and no other, reads those sentences.
import type { ServiceError } from '@grpc/grpc-js';
import { BerthError } from '../../basics/errors/berth-error.ts';
import { ConnectionError, type ConnectionFault } from '../../basics/errors/connection-error.ts';
import { codeOfFailure } from '../../basics/errors/failure.ts';
import { type Endpoint, joinHostPort } from '../../basics/net/address.ts';
import { NO_TLS } from '../trust/identity.ts';

const FAULTS: readonly (readonly [RegExp, ConnectionFault])[] = [
  [/^Name resolution failed/, 'dns'],
  [/No connection established/, 'connect'],
  [/^Deadline exceeded/, 'timeout'],
  [/^Connection dropped|ECONNRESET/, 'dropped'],
  [/^Received (HTTP status code|RST_STREAM)/, 'other'],
];
const LAST_ERROR = /Last error: (?:Error: )?(.+?)\.?(?: Resolution note:.*)?$/s;

const OTHER_CLUSTER = "has a certificate from another CA than the one trusted here; is it another cluster's address?";
const CLOCKS = "check both machines' clocks";

const HANDSHAKE_FAILURES: readonly (readonly [RegExp, string])[] = [
  [/self.signed certificate|unable to (verify|get)|certificate signature failure/, OTHER_CLUSTER],
  [/certificate has expired/, `has a certificate that has expired; ${CLOCKS}`],
  [/certificate is not yet valid/, `has a certificate that is not valid yet; ${CLOCKS}`],
  [/does not match certificate's altnames/, "has a certificate that is not the control plane's"],
  [/wrong version number|packet length too long/, NO_TLS],
  [/no application protocol/, "serves HTTPS and not gRPC; is it the API's HTTP port?"],
  [/alert certificate required/, "is for Berth's own services, and not the API"],
];

/** Why no connection was made, if TLS is or may be the reason. */
function explainHandshake(details: string, { host, port, secure }: Endpoint): string | undefined {
  const address = joinHostPort(host, port);
  if (!details.startsWith('No connection established')) return undefined;
  if (secure) {
    const reason = HANDSHAKE_FAILURES.find(([pattern]) => pattern.test(details))?.[1];
    return reason && `${address} ${reason}`;
  }
  if (!/Protocol error|Failed to connect|ECONNRESET|EPIPE/.test(details)) return undefined;
  return `${address} hung up on a plain connection; if it serves TLS, use tls://${address}`;
}

export function fromStatus(cause: unknown, endpoint: Endpoint): BerthError {
  const status = cause as ServiceError;
  const code = codeOfFailure(status);
  const text = status.details || status.message;
  if (code !== 'Unavailable' && code !== 'DeadlineExceeded') return new BerthError(code, text, { cause });
  const handshake = explainHandshake(text, endpoint);
  if (handshake) return new ConnectionError(code, handshake, { cause, fault: 'tls' });
  const fault = FAULTS.find(([pattern]) => pattern.test(text))?.[1];
  if (fault) return new ConnectionError(code, text, { cause, fault, reason: LAST_ERROR.exec(text)?.[1] });
  return new BerthError(code, text, { cause });
}
