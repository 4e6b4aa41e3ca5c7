import type { SecureContextOptions } from 'node:tls';
import type { Logger } from '../../basics/process/logger.ts';
import type { ClusterKeys } from './keys.ts';
import { keepCertificate, type RenewingCertificate } from './renewal.ts';

/**
 * The name that Berth's clients verify, whatever address they dialled. Only a holder of the cluster's keys has a
 * certificate for this name. NATS and etcd have certificates from the same CA, but not for this name.
 */
export const CONTROL_PLANE_NAME = 'control-plane.berth.internal';

/** The part of a message that follows the address. */
export const NO_TLS =
  'does not speak TLS, so it was sent no token; it is another program, or an older Berth that needs a restart';

/** The certificate that a control-plane process presents, as a client or as a server. */
export interface Identity extends RenewingCertificate {
  /** The certificate of the cluster's authority. */
  readonly ca: string;
}

interface IdentityOptions {
  /** Extra names, for clients that verify the name they dialled, as git and browsers do. */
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

/** The chain includes the CA, so that a client that has only the CA's fingerprint can fetch it. */
export function serverOptionsOf({ ca, current }: Identity): SecureContextOptions {
  const { certificate, key } = current();
  return { ca, key, cert: certificate + ca, minVersion: 'TLSv1.2' };
}
