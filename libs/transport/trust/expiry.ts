import { X509Certificate } from 'node:crypto';

/** When a certificate, or the first of a chain, stops being valid. */
export function expiryMsOf(pem: string | Uint8Array): number {
  return Date.parse(new X509Certificate(pem).validTo);
}
