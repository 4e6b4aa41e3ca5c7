import { type ChannelCredentials, credentials, experimental, ServerCredentials } from '@grpc/grpc-js';
import { type Identity, NO_TLS, serverOptionsOf } from '../trust/identity.ts';

/** New connections get the newest certificate. Open ones are left alone, so a renewal drops no call. */
export class RenewingServerCredentials extends ServerCredentials {
  constructor(identity: Identity, { mutual, signal }: { mutual: boolean; signal: AbortSignal }) {
    super({ requestCert: mutual, rejectUnauthorized: mutual }, serverOptionsOf(identity));
    const stop = identity.onRenewal(() => this.updateSecureContextOptions(serverOptionsOf(identity)));
    signal.addEventListener('abort', stop);
  }

  override _equals(other: ServerCredentials): boolean {
    return this === other;
  }
}

function providerOf(identity: Identity): experimental.CertificateProvider {
  const subscriptions = new Map<experimental.IdentityCertificateUpdateListener, () => void>();
  return {
    addCaCertificateListener: (listener) => listener({ caCertificate: Buffer.from(identity.ca) }),
    removeCaCertificateListener() {},
    addIdentityCertificateListener(listener) {
      const update = (): void => {
        const { certificate, key } = identity.current();
        listener({ certificate: Buffer.from(certificate), privateKey: Buffer.from(key) });
      };
      subscriptions.set(listener, identity.onRenewal(update));
      update();
    },
    removeIdentityCertificateListener(listener) {
      subscriptions.get(listener)?.();
      subscriptions.delete(listener);
    },
  };
}

export function mutualCredentials(identity: Identity): ChannelCredentials {
  const provider = providerOf(identity);
  return experimental.createCertificateProviderChannelCredentials(provider, provider);
}

export function verifyingCredentials(ca: string): ChannelCredentials {
  return credentials.createSsl(Buffer.from(ca));
}

const OTHER_CLUSTER = "has a certificate from another CA than the one trusted here; is it another cluster's address?";
const CLOCKS = "check both machines' clocks";

/** grpc-js keeps only the text of a failed handshake. */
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
export function explainHandshake(
  details: string,
  { address, secure }: { address: string; secure: boolean },
): string | undefined {
  if (!details.startsWith('No connection established')) return undefined;
  if (secure) {
    const reason = HANDSHAKE_FAILURES.find(([pattern]) => pattern.test(details))?.[1];
    return reason && `${address} ${reason}`;
  }
  if (!/Protocol error|Failed to connect|ECONNRESET|EPIPE/.test(details)) return undefined;
  return `${address} hung up on a plain connection; if it serves TLS, use tls://${address}`;
}
