import { isIP } from 'node:net';
import { checkServerIdentity } from 'node:tls';
import { Channel, type ChannelOptions, credentials } from '@grpc/grpc-js';
import { handleWhen, noop, retry } from 'cockatiel';
import { Etcd3, EtcdPermissionDeniedError, isRecoverableError } from 'etcd3';
import { messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../../libs/basics/process/logger.ts';
import type { BackendAccess, TlsIdentity } from '../access.ts';
import { createHedge } from './hedge.ts';

const CALL_TIMEOUT_MS = 5_000;
const HEAD_START_MS = 400;
const IDENTITY_CHECK_MS = 10_000;

/** etcd gives a full database and a flood of requests the same status, so only the text tells them apart. */
export const isFullError = (error: unknown): boolean => messageOf(error).includes('database space exceeded');
export const isDeniedError = (error: unknown): boolean => error instanceof EtcdPermissionDeniedError;
const isOutage = (error: unknown): boolean => isRecoverableError(error as Error) && !isFullError(error);

/**
 * etcd3's own policies count a full etcd as an outage, and put a circuit breaker before each member. The hedge already
 * avoids failed members, and it would take an open breaker's error for etcd's answer.
 */
const FAULT_HANDLING = { global: retry(handleWhen(isOutage), { maxAttempts: 2 }), host: () => noop };

export interface EtcdConnection {
  /** The client of the member that answered last. Do not keep it: a renewed certificate replaces every client. */
  client(): Etcd3;
  /** Takes the first answer of any member. `work` may run on several, so it must be safe to repeat. */
  ask<Answer>(work: (client: Etcd3) => Promise<Answer>, headStartMs?: number): Promise<Answer>;
  /** A client of one member, for the caller to close. */
  dial(host: string): Etcd3;
  close(): void;
}

/**
 * grpc-js sends whatever it dials as the TLS server name, which must not be an IP address: Node warns of that. So it is
 * given a name to send, and the certificate is still checked against the address, for which etcd3 has no option.
 * etcd3 logs a user in without these options, so that call still draws the warning.
 */
function tlsOptionsFor(host: string, { authority, key, certificate }: TlsIdentity): object {
  const ip = host.replace(/:\d+$/, '').replace(/^\[|\]$/g, '');
  if (!isIP(ip)) return {};
  const checked = credentials.createSsl(Buffer.from(authority), Buffer.from(key), Buffer.from(certificate), {
    checkServerIdentity: (_name, shown) => checkServerIdentity(ip, shown),
  });
  return {
    'grpc.ssl_target_name_override': 'etcd.invalid',
    channelFactoryOverride: (target: string, _credentials: unknown, options: ChannelOptions) =>
      new Channel(target, checked, options),
  };
}

function dial({ login, serverName }: BackendAccess, host: string, identity: TlsIdentity | undefined): Etcd3 {
  return new Etcd3({
    hosts: host,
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
      ...(serverName ? { 'grpc.ssl_target_name_override': serverName } : identity && tlsOptionsFor(host, identity)),
    },
  });
}

export async function connectEtcd(
  access: BackendAccess,
  log: Logger,
  checkMs = IDENTITY_CHECK_MS,
): Promise<EtcdConnection> {
  let identity = await access.identity?.();
  const dialEach = (): Etcd3[] => access.hosts.map((host) => dial(access, host, identity));
  let clients = dialEach();
  let retired: Etcd3[] = [];
  const members = clients.length;
  const hedge = createHedge({ members, headStartMs: HEAD_START_MS, timeoutMs: CALL_TIMEOUT_MS, isOutage });

  async function redialIfRenewed(): Promise<void> {
    const latest = await access.identity?.();
    // Retired clients stay open until the next check, so that their calls can finish.
    for (const client of retired.splice(0)) client.close();
    if (JSON.stringify(latest) === JSON.stringify(identity)) return;
    identity = latest;
    retired = clients;
    clients = dialEach();
  }
  const warn = (err: unknown): void => log.warn({ err }, 'cannot renew the certificate for the store');
  const timer = identity && setInterval(() => redialIfRenewed().catch(warn), checkMs).unref();

  return {
    client: () => clients[hedge.preferred()] as Etcd3,
    ask: (work, headStartMs) => hedge.ask((member) => work(clients[member] as Etcd3), headStartMs),
    dial: (host) => dial(access, host, identity),
    close() {
      clearInterval(timer);
      for (const client of [...retired, ...clients]) client.close();
    },
  };
}
