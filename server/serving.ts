import { readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import { hostname, networkInterfaces } from 'node:os';
import { refuse } from '../libs/basics/errors/berth-error.ts';
import { isLoopback } from '../libs/basics/net/address.ts';
import type { Logger } from '../libs/basics/process/logger.ts';
import type { ValuesOf } from '../libs/basics/process/settings.ts';
import type { ServingConfig } from '../libs/transport/rpc/server.ts';
import { openIdentity } from '../libs/transport/trust/identity.ts';
import type { ClusterKeys } from '../libs/transport/trust/keys.ts';
import { isHostName, type processSettings } from './settings.ts';

const LOOPBACK_NAMES = ['localhost', '127.0.0.1', '::1'];

type Values = ValuesOf<typeof processSettings>;

function defaultInterface(): string | undefined {
  try {
    return /^(\S+)\t0{8}\t/m.exec(readFileSync('/proc/net/route', 'utf8'))?.[1];
  } catch {
    // Only Linux has the file.
    return undefined;
  }
}

function ownAddress(wildcard: string): string {
  const interfaces = networkInterfaces();
  const usable = [interfaces[defaultInterface() ?? ''], ...Object.values(interfaces)]
    .flatMap((addresses) => addresses ?? [])
    .filter(({ internal, scopeid }) => !internal && !scopeid);
  const found = usable.find(({ family }) => family === 'IPv4') ?? (wildcard.includes(':') ? usable[0] : undefined);
  if (found) return found.address;
  refuse('this machine has no address beyond loopback; give one with --advertise');
}

/** Where an agent or a router listens, and the address of its pods. That must be an IP address, never a name. */
export function addressesOf({ host, advertise }: Pick<Values, 'host' | 'advertise'>) {
  if (isIP(advertise) !== 0) return { listenHost: host, host: advertise };
  return { listenHost: host, host: /^[0:.]+$/.test(host) ? ownAddress(host) : host };
}

/** Chooses the addresses of a control-plane process, and issues it a certificate unless it is alone on loopback. */
export async function prepareServing(
  values: Pick<Values, 'nats' | 'host' | 'advertise' | 'tls' | 'tlsName' | 'certificateLifetime'>,
  { keys, log, httpUrl }: { keys: ClusterKeys; log: Logger; httpUrl?: string },
): Promise<ServingConfig> {
  const [listenHost, host] = [values.host, values.advertise || addressesOf(values).host];
  const allowsPlain = !values.tls && isLoopback(host) && isLoopback(listenHost);
  // With NATS, services call other processes. Any local user could take an ended process's port, so that needs TLS.
  if (allowsPlain && values.nats === '') return { host, listenHost, allowsPlain };
  const httpHost = httpUrl ? new URL(httpUrl).hostname.replace(/^\[|\]$/g, '') : '';
  const names = [host, listenHost, httpHost, ...values.tlsName, hostname(), ...LOOPBACK_NAMES].filter(isHostName);
  const identity = await openIdentity(keys, { names, lifetimeMs: values.certificateLifetime, log });
  return { host, listenHost, identity, allowsPlain };
}
