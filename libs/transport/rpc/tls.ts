import { type ChannelCredentials, experimental, ServerCredentials } from '@grpc/grpc-js';
import { type Identity, serverOptionsOf } from '../trust/identity.ts';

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
