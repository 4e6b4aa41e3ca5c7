import { ConsecutiveBreaker, circuitBreaker, handleWhen, retry } from 'cockatiel';
import { Etcd3, isRecoverableError } from 'etcd3';
import { messageOf } from '../../../libs/errors/berth-error.ts';
import type { Logger } from '../../../libs/log/logger.ts';
import type { Access, TlsIdentity } from './access.ts';

const CALL_TIMEOUT_MS = 5_000;
const IDENTITY_CHECK_MS = 10_000;

export const saysFull = (error: unknown): boolean => messageOf(error).includes('database space exceeded');

/** etcd3's own policies take a full etcd for a broken one, and shun a member for longer than a lease. */
const outages = handleWhen((error) => isRecoverableError(error) && !saysFull(error));
const FAULT_HANDLING = {
  global: retry(outages, { maxAttempts: 3 }),
  host: () => circuitBreaker(outages, { halfOpenAfter: 1_000, breaker: new ConsecutiveBreaker(3) }),
};

export interface EtcdConnection {
  /** Ask for it at each use, since it is replaced when a certificate is. */
  client(): Etcd3;
  /** A client of one member, for the caller to close. */
  dial(host: string): Etcd3;
  close(): void;
}

function dial({ login }: Access, hosts: readonly string[], identity: TlsIdentity | undefined): Etcd3 {
  return new Etcd3({
    hosts: [...hosts],
    auth: login,
    credentials: identity && {
      rootCertificate: Buffer.from(identity.authority),
      certChain: Buffer.from(identity.certificate),
      privateKey: Buffer.from(identity.key),
    },
    defaultCallOptions: () => ({ deadline: Date.now() + CALL_TIMEOUT_MS }),
    faultHandling: FAULT_HANDLING,
    grpcOptions: {
      'grpc.max_receive_message_length': -1,
      'grpc.max_reconnect_backoff_ms': 1_000,
      'grpc.enable_http_proxy': 0,
    },
  });
}

export async function connectEtcd(access: Access, log: Logger, checkMs = IDENTITY_CHECK_MS): Promise<EtcdConnection> {
  let identity = await access.identity?.();
  let client = dial(access, access.hosts, identity);
  let retired: Etcd3 | undefined;

  async function followIdentity(): Promise<void> {
    const latest = await access.identity?.();
    // It was kept for a round, so that the calls under way on it could end.
    retired?.close();
    retired = undefined;
    if (JSON.stringify(latest) === JSON.stringify(identity)) return;
    identity = latest;
    retired = client;
    client = dial(access, access.hosts, identity);
  }
  const keepTheOld = (err: unknown): void => log.warn({ err }, 'cannot renew the certificate for the store');
  const timer = identity && setInterval(() => followIdentity().catch(keepTheOld), checkMs).unref();

  return {
    client: () => client,
    dial: (host) => dial(access, [host], identity),
    close() {
      clearInterval(timer);
      retired?.close();
      client.close();
    },
  };
}
