import { join } from 'node:path';
import { readIfPresent, writePrivateFile } from '../../basics/files/private-files.ts';
import type { Logger } from '../../basics/process/logger.ts';
import type { CertificateSpec, KeyPair } from './authority.ts';

const CHECK_MAX_MS = 60_000;
const CHECKS_PER_LIFETIME = 12;

interface RenewalOptions {
  readonly authority: KeyPair;
  readonly order: CertificateSpec;
  readonly log: Logger;
}

export interface RenewingCertificate {
  current(): KeyPair;
  /** Returns the function that unsubscribes. */
  onRenewal(listener: (renewed: KeyPair) => void): () => void;
  close(): Promise<void>;
}

/**
 * Runs `renew` now, and again whenever a third of the lifetime has passed. Validity follows the wall clock, so this
 * checks that clock often. One long timer would fire too late after a clock step or a suspend.
 */
async function keepRenewing({ order, log }: RenewalOptions, renew: () => Promise<void>): Promise<() => Promise<void>> {
  let renewedAtMs = Date.now();
  await renew();
  let running: Promise<void> | undefined;

  async function renewIfDue(): Promise<void> {
    const nowMs = Date.now();
    if (nowMs >= renewedAtMs && nowMs < renewedAtMs + order.lifetimeMs / 3) return;
    await renew();
    renewedAtMs = nowMs;
    log.info({ certificate: order.commonName }, 'certificate renewed');
  }

  const check = (): void => {
    running ??= renewIfDue()
      .catch((err) => log.error({ err, certificate: order.commonName }, 'could not renew a certificate'))
      .finally(() => {
        running = undefined;
      });
  };
  const timer = setInterval(check, Math.min(CHECK_MAX_MS, order.lifetimeMs / CHECKS_PER_LIFETIME)).unref();
  return async () => {
    clearInterval(timer);
    await running;
  };
}

/** A certificate that is renewed automatically, and whose key never leaves memory. */
export async function keepCertificate(options: RenewalOptions): Promise<RenewingCertificate> {
  const { issueCertificate } = await import('./authority.ts');
  const listeners = new Set<(renewed: KeyPair) => void>();
  let current: KeyPair;
  const close = await keepRenewing(options, async () => {
    current = await issueCertificate(options.authority, options.order);
    for (const listener of listeners) listener(current);
  });
  return {
    current: () => current,
    onRenewal(listener) {
      listeners.add(listener);
      return () => listeners.delete(listener);
    },
    close,
  };
}

export interface CertificateFiles {
  readonly certificateFile: string;
  readonly keyFile: string;
  readonly authorityFile: string;
  close(): Promise<void>;
}

/**
 * Keeps tls.crt, tls.key and ca.crt in `folder` renewed for another program. `reload` runs after each renewal but the
 * first. The key never changes, since the program may read the two files at any moment and they must match.
 */
export async function keepCertificateFiles(
  options: RenewalOptions & { readonly folder: string; reload?(): unknown },
): Promise<CertificateFiles> {
  const { issueCertificate } = await import('./authority.ts');
  const { authority, order, folder } = options;
  const certificateFile = join(folder, 'tls.crt');
  const keyFile = join(folder, 'tls.key');
  const authorityFile = join(folder, 'ca.crt');
  let started = false;
  const close = await keepRenewing(options, async () => {
    const savedKey = (await readIfPresent(keyFile))?.toString();
    const { certificate, key } = await issueCertificate(authority, order, savedKey || undefined);
    if (!savedKey) await writePrivateFile(keyFile, key);
    await writePrivateFile(authorityFile, authority.certificate);
    await writePrivateFile(certificateFile, certificate);
    if (started) await options.reload?.();
    started = true;
  });
  return { certificateFile, keyFile, authorityFile, close };
}
