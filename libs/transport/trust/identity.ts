import type { SecureContextOptions } from 'node:tls';
import type { Logger } from '../../basics/process/logger.ts';
import type { ClusterKeys } from './keys.ts';
import { keepCertificate, type RenewingCertificate } from './renewal.ts';

/**
 * The name that Berth's clients check, whatever address they dialled. Only a holder of the cluster's keys has a
 * certificate for it; those of NATS and etcd, from the same authority, do not.
 */
export const CONTROL_PLANE_NAME = 'control-plane.berth.internal';

/** Follows an address, in a message. */
export const NO_TLS =
  'does not speak TLS, so it was sent no token; it is another program, or an older Berth that needs a restart';

/** What a control-plane process shows at either end of a TLS connection. */
export interface Identity extends RenewingCertificate {
  /** The certificate of the cluster's authority. */
  readonly ca: string;
}

interface IdentityOptions {
  /** For clients that check the name they dialled, as git and browsers do. */
  readonly names: readonly string[];
  readonly lifetimeMs: number;
  readonly log: Logger;
}

export async function openIdentity(
  { authority }: ClusterKeys,
  { names, lifetimeMs, log }: IdentityOptions,
): Promise<Identity> {
  const order = { commonName: 'Berth control plane', names: [...new Set([CONTROL_PLANE_NAME, ...names])], lifetimeMs };
  return { ...(await keepCertificate({ authority, order, log })), ca: authority.certificate };
}

/** The chain includes the authority, which is how a client that has only its fingerprint comes by it. */
export function serverOptionsOf({ ca, current }: Identity): SecureContextOptions {
  const { certificate, key } = current();
  return { ca, key, cert: certificate + ca, minVersion: 'TLSv1.2' };
}
