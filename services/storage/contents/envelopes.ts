import { createCipheriv, createDecipheriv, createHmac, randomBytes } from 'node:crypto';
import { EnvelopeSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { BerthError, refuse } from '../../../libs/basics/errors/berth-error.ts';
import type { Labels } from '../../../libs/model/resources/selectors.ts';
import { type ClusterKeys, deriveKey } from '../../../libs/transport/trust/keys.ts';

/** Every placement writes these two, so they are spared the cost. All others are encrypted, so a new one starts safe. */
const IN_THE_CLEAR = /^(pods|events)\//;
const SEAL_VERSION = 1;
const SALT_BYTES = 24;
const SALTS_AT_ONCE = 256;
const TAG_BYTES = 16;
/** Each value has a key of its own. The nonce can therefore be fixed, and GCM's limit on uses of a key is never met. */
const NONCE = Buffer.alloc(12);
const NO_BYTES = new Uint8Array();

export interface StoredValue {
  readonly revision: bigint;
  readonly value: Uint8Array;
  readonly labels: Labels;
}

/** Turns values into what the back end holds, and back. A `path` is "collection/key". */
export interface Envelopes {
  /** Tells these keys from any others, and reveals nothing of them. */
  readonly keyCheck: Uint8Array;
  pack(path: string, contents: StoredValue): Uint8Array;
  unpack(path: string, bytes: Uint8Array): StoredValue;
}

/** A call for random bytes costs as much as the encryption, however few it asks for, so salts are drawn in bulk. */
function createSalts(): () => Buffer {
  let stock = Buffer.alloc(0);
  return () => {
    if (stock.length === 0) stock = randomBytes(SALT_BYTES * SALTS_AT_ONCE);
    const salt = stock.subarray(0, SALT_BYTES);
    stock = stock.subarray(SALT_BYTES);
    return salt;
  };
}

export function createEnvelopes(keys: ClusterKeys): Envelopes {
  const nextSalt = createSalts();
  const root = deriveKey(keys, 'store encryption');
  /** The path goes into the key, so a value that is copied under another name does not open. */
  const keyFor = (header: Uint8Array, path: string): Buffer =>
    createHmac('sha256', root).update(header).update(path).digest();

  function seal(path: string, value: Uint8Array): Buffer {
    const header = Buffer.concat([Buffer.of(SEAL_VERSION), nextSalt()]);
    const cipher = createCipheriv('aes-256-gcm', keyFor(header, path), NONCE);
    return Buffer.concat([header, cipher.update(value), cipher.final(), cipher.getAuthTag()]);
  }

  function open(path: string, sealed: Uint8Array): Buffer {
    if ((sealed[0] ?? 0) > SEAL_VERSION) refuse(`a newer Berth encrypted ${path}`);
    try {
      const key = keyFor(sealed.subarray(0, 1 + SALT_BYTES), path);
      const decipher = createDecipheriv('aes-256-gcm', key, NONCE, { authTagLength: TAG_BYTES });
      decipher.setAuthTag(sealed.subarray(-TAG_BYTES));
      return Buffer.concat([decipher.update(sealed.subarray(1 + SALT_BYTES, -TAG_BYTES)), decipher.final()]);
    } catch (cause) {
      throw new BerthError('DataLoss', `the stored ${path} is damaged or was altered; restore a backup`, { cause });
    }
  }

  return {
    keyCheck: deriveKey(keys, 'store key check').subarray(0, 16),
    pack(path, { revision, value, labels }) {
      const isClear = IN_THE_CLEAR.test(path);
      return toBinary(EnvelopeSchema, {
        $typeName: EnvelopeSchema.typeName,
        revision,
        labels,
        value: isClear ? value : NO_BYTES,
        sealed: isClear ? NO_BYTES : seal(path, value),
      });
    },
    unpack(path, bytes) {
      const { revision, value, labels, sealed } = fromBinary(EnvelopeSchema, bytes);
      return { revision, labels, value: IN_THE_CLEAR.test(path) ? value : open(path, sealed) };
    },
  };
}
