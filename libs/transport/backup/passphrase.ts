import { createCipheriv, createDecipheriv, randomBytes, scryptSync } from 'node:crypto';
import { BerthError, invalid } from '../../basics/errors/berth-error.ts';
import { type ByteReader, createByteReader } from './byte-reader.ts';
import { BACKUP_VERSION, damaged, readFirstLine } from './file.ts';

// An encrypted backup is the line "berth backup 1 encrypted", a salt, a check of the passphrase, the whole of a plain
// backup in AES-256-GCM, and its tag.

const SALT_BYTES = 16;
const CHECK_BYTES = 16;
const TAG_BYTES = 16;
const CHUNK_BYTES = 256 * 1024;
/** The most that AES-GCM encrypts under one nonce. */
const PLAIN_MAX_BYTES = 2 ** 36 - 32;
const SCRYPT = { N: 2 ** 17, r: 8, p: 1, maxmem: 256 * 2 ** 20 };

function secretsFor(passphrase: string, salt: Buffer): { key: Buffer; nonce: Buffer; check: Buffer } {
  const derived = scryptSync(passphrase.normalize('NFC'), salt, 44 + CHECK_BYTES, SCRYPT);
  return { key: derived.subarray(0, 32), nonce: derived.subarray(32, 44), check: derived.subarray(44) };
}

export async function* encrypted(plain: AsyncIterable<Uint8Array>, passphrase: string): AsyncIterable<Uint8Array> {
  const salt = randomBytes(SALT_BYTES);
  const { key, nonce, check } = secretsFor(passphrase, salt);
  const cipher = createCipheriv('aes-256-gcm', key, nonce);
  yield Buffer.concat([Buffer.from(`berth backup ${BACKUP_VERSION} encrypted\n`), salt, check]);
  let plainBytes = 0;
  for await (const chunk of plain) {
    plainBytes += chunk.length;
    if (plainBytes > PLAIN_MAX_BYTES) {
      const advice = 'use --without-slugs, or give no passphrase and encrypt the file another way';
      throw new BerthError('OutOfRange', `an encrypted backup holds at most 64 GiB; ${advice}`);
    }
    yield cipher.update(chunk);
  }
  yield Buffer.concat([cipher.final(), cipher.getAuthTag()]);
}

/** The rest of the stream, without its last `spared` bytes. */
async function* restOf(reader: ByteReader, spared: number): AsyncIterable<Buffer> {
  while (true) {
    const count = (await reader.peek(CHUNK_BYTES)).length - spared;
    if (count <= 0) return;
    yield await reader.take(count);
  }
}

async function* decrypt(reader: ByteReader, passphrase: string): AsyncIterable<Uint8Array> {
  const [salt, given] = [await reader.take(SALT_BYTES), await reader.take(CHECK_BYTES)];
  if (given.length < CHECK_BYTES) throw damaged('it ends early');
  const { key, nonce, check } = secretsFor(passphrase, salt);
  if (!check.equals(given)) throw new BerthError('PermissionDenied', "that is not the backup's passphrase");
  const decipher = createDecipheriv('aes-256-gcm', key, nonce, { authTagLength: TAG_BYTES });
  for await (const chunk of restOf(reader, TAG_BYTES)) yield decipher.update(chunk);
  try {
    decipher.setAuthTag(await reader.take(TAG_BYTES)).final();
  } catch {
    throw damaged('it was altered or cut short');
  }
}

/** Yields the plain backup, whether the file is encrypted or not. */
export async function* decrypted(file: AsyncIterable<Uint8Array>, passphrase?: string): AsyncIterable<Uint8Array> {
  const reader = createByteReader(file);
  try {
    const { line, encrypted } = await readFirstLine(reader);
    if (encrypted && passphrase !== undefined) return yield* decrypt(reader, passphrase);
    if (encrypted) invalid('the backup is encrypted; give --passphrase-file or $BERTH_PASSPHRASE');
    // Otherwise anyone who could swap the file could plant a cluster of their own without knowing the passphrase.
    if (passphrase !== undefined) invalid('the backup has no passphrase; give none');
    yield line;
    yield* restOf(reader, 0);
  } finally {
    await reader.close();
  }
}
