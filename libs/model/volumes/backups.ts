// How backups are laid out at a target. People restore from it with restic alone, so none of this may change.

import { refuse } from '../../basics/errors/berth-error.ts';
import type { Credentials } from '../../transport/restic/access.ts';

/** Where the control plane's repository is. No namespace can have this name. */
export const CONTROL_PLANE_REPOSITORY = '_control-plane';
/** The one file in each of its backups, as `berth backup` writes it without a passphrase. */
export const CONTROL_PLANE_FILE = 'berth.backup';
/** The one file in the backup of a block volume. */
export const BLOCK_FILE = 'volume.img';
/** restic refuses to save nothing, so the backup of an empty volume holds this one file. */
export const EMPTY_FILE = '.berth-empty-volume';

/** A Secret of this type is deleted once none of the claims that own it is waiting to be filled with it. */
export const RESTORE_SECRET_TYPE = 'berth/restore';

/** The start of a volume's message when its node has failed to fill it. */
export const NOT_RESTORED = 'its backup cannot be restored';

/** The keys of a target's Secret. */
export const SECRET_KEYS = {
  passphrase: 'passphrase',
  accessKeyId: 'AWS_ACCESS_KEY_ID',
  secretAccessKey: 'AWS_SECRET_ACCESS_KEY',
  sessionToken: 'AWS_SESSION_TOKEN',
  region: 'AWS_DEFAULT_REGION',
  certificate: 'ca.crt',
} as const;

const BYTE_ORDER_MARKS = new Map([
  ['255,254', 'utf-16le'],
  ['254,255', 'utf-16be'],
]);

/** Below a target's `to`. */
export function repositoryPath(namespace: string, claim: string): string {
  return `${namespace}/${claim}`;
}

/** Reads a passphrase as `restic --password-file` does: by its byte order mark, and without the space around it. */
export function decodePassphrase(bytes: Uint8Array): string {
  const encoding = BYTE_ORDER_MARKS.get(bytes.subarray(0, 2).join());
  let text: string;
  try {
    text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    refuse('the passphrase is not text; make one with: openssl rand -base64 32');
  }
  if (text.includes('\0')) refuse('the passphrase holds a NUL character');
  const characters = [...text];
  const isWord = (character: string): boolean => !/\p{White_Space}/u.test(character);
  return characters.slice(characters.findIndex(isWord), characters.findLastIndex(isWord) + 1).join('');
}

/** `name` is the Secret's, for messages. */
export function credentialsOf(name: string, data: Readonly<Record<string, Uint8Array>>): Credentials {
  function text(key: string): string {
    const value = new TextDecoder().decode(data[key]).trim();
    // Node would refuse it as a variable, with an error that repeats it.
    return value.includes('\0') ? refuse(`"${key}" in the Secret ${name} holds a NUL character`) : value;
  }
  const passphrase = decodePassphrase(data[SECRET_KEYS.passphrase] ?? new Uint8Array());
  if (passphrase === '') refuse(`the Secret ${name} has no "${SECRET_KEYS.passphrase}"`);
  return {
    passphrase,
    accessKeyId: text(SECRET_KEYS.accessKeyId),
    secretAccessKey: text(SECRET_KEYS.secretAccessKey),
    sessionToken: text(SECRET_KEYS.sessionToken),
    region: text(SECRET_KEYS.region),
    certificate: text(SECRET_KEYS.certificate),
  };
}

/** What a restic snapshot's tags say of it. Each is "berth-NAME=VALUE". */
export interface BackupTags {
  /** The uid of the Backup that made it. */
  readonly backup: string;
  /** The BackupPolicy's "namespace/name". Empty for a backup that was made by hand. */
  readonly policy: string;
  /** The PersistentVolume's uid. A claim of the same name may have had other volumes, with other data. */
  readonly volume: string;
  /** The volume's size in bytes. */
  readonly size: string;
  /** "Filesystem" or "Block". */
  readonly mode: string;
  /** Such as "ext4". Empty for a plain folder. */
  readonly fs: string;
  /** "UID:GID:MODE" of the volume's top folder, which restic does not record. The mode is octal. */
  readonly root: string;
  /** How many bytes of its files are holes. */
  readonly holes: string;
  /** "true" if it holds only EMPTY_FILE. */
  readonly empty: string;
}

export function formatTag(name: keyof BackupTags, value: string): string {
  return `berth-${name}=${value}`;
}

export function formatTags(tags: Partial<BackupTags>): string[] {
  return Object.entries(tags).flatMap(([name, value]) => (value ? [formatTag(name as keyof BackupTags, value)] : []));
}

/** A tag that is absent, as on a snapshot made with restic alone, reads as empty. */
export function readTag(tags: readonly string[], name: keyof BackupTags): string {
  const start = formatTag(name, '');
  return tags.find((tag) => tag.startsWith(start))?.slice(start.length) ?? '';
}

/** 0 if the tag is absent, or is no size. */
export function readBytesTag(tags: readonly string[], name: 'size' | 'holes'): number {
  const text = readTag(tags, name);
  return /^\d{1,15}$/.test(text) ? Number(text) : 0;
}
