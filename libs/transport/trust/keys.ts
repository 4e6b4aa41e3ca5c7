import { hkdfSync, randomBytes } from 'node:crypto';
import { refuse } from '../../basics/errors/berth-error.ts';
import { readIfPresent, readOrCreateSecret } from '../../basics/files/private-files.ts';
import type { KeyPair } from './authority.ts';

const FORMAT_VERSION = 1;
const SECRET_BYTES = 32;

/** The control plane's root secrets. They are one small file, so they are easy to mount and to back up. */
export interface ClusterKeys {
  readonly version: number;
  /** Base64. Every other shared secret is derived from it. */
  readonly secret: string;
  readonly authority: KeyPair;
}

export async function createKeys(): Promise<ClusterKeys> {
  const { createAuthority } = await import('./authority.ts');
  const secret = randomBytes(SECRET_BYTES).toString('base64');
  return { version: FORMAT_VERSION, secret, authority: await createAuthority() };
}

/** `source` names where the text came from, for messages. */
export function parseKeys(text: string, source: string): ClusterKeys {
  let keys: Partial<ClusterKeys> | null = null;
  try {
    keys = JSON.parse(text.trim());
  } catch {
    // The parser's message would quote the secret.
  }
  if (typeof keys?.version === 'number' && keys.version > FORMAT_VERSION) {
    refuse(`${source} was written by a newer Berth`);
  }
  const parts = [keys?.secret, keys?.authority?.certificate, keys?.authority?.key];
  if (keys?.version === FORMAT_VERSION && parts.every((part) => typeof part === 'string' && part !== '')) {
    return keys as ClusterKeys;
  }
  refuse(`${source} does not hold a cluster's keys; restore it from a backup`);
}

/** Processes that race to create the file all get the same keys. */
export async function readOrCreateKeys(path: string): Promise<ClusterKeys> {
  const saved = await readIfPresent(path);
  if (saved) return parseKeys(saved.toString(), path);
  const made = JSON.stringify(await createKeys());
  return parseKeys(await readOrCreateSecret(path, () => made), path);
}

/** Derives 32 bytes that reveal neither the secret nor another purpose's key. A purpose's name must never change. */
export function deriveKey({ secret }: ClusterKeys, purpose: string): Buffer {
  return Buffer.from(hkdfSync('sha256', Buffer.from(secret, 'base64'), '', purpose, SECRET_BYTES));
}

export function serviceTokenOf(keys: ClusterKeys): string {
  return deriveKey(keys, 'service token').toString('base64url');
}
