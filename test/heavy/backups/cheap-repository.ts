// `restic init` tunes its key so that opening it takes half a second of CPU, which every later command pays.
// This writes an empty repository whose key opens at once.

import { createCipheriv, createHash, randomBytes, scryptSync } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const COST = { N: 128, r: 1, p: 1 };
const littleEndian = (bytes: Buffer): bigint => BigInt(`0x${Buffer.from(bytes).reverse().toString('hex')}`);
const partsOf = (key: Buffer) => ({ encrypt: key.subarray(0, 32), k: key.subarray(32, 48), r: key.subarray(48) });

/** AES-256-CTR, and then Poly1305-AES. */
function seal(key: Buffer, value: object): Buffer {
  const { encrypt, k, r } = partsOf(key);
  const nonce = randomBytes(16);
  const sealed = createCipheriv('aes-256-ctr', encrypt, nonce).update(JSON.stringify(value));
  const factor = littleEndian(r) & 0x0ffffffc0ffffffc0ffffffc0fffffffn;
  let sum = 0n;
  for (let at = 0; at < sealed.length; at += 16) {
    const block = Buffer.concat([sealed.subarray(at, at + 16), Buffer.of(1)]);
    sum = ((sum + littleEndian(block)) * factor) % (2n ** 130n - 5n);
  }
  const mac = BigInt.asUintN(128, sum + littleEndian(createCipheriv('aes-128-ecb', k, null).update(nonce)));
  return Buffer.concat([nonce, sealed, Buffer.from(mac.toString(16).padStart(32, '0'), 'hex').reverse()]);
}

export function makeCheapRepository(folder: string, passphrase: string): void {
  for (const name of ['data', 'index', 'keys', 'locks', 'snapshots'])
    mkdirSync(join(folder, name), { recursive: true });
  const [master, salt] = [randomBytes(64), randomBytes(64)];
  const [encrypt, k, r] = Object.values(partsOf(master)).map((part) => part.toString('base64'));
  const data = seal(scryptSync(passphrase, salt, 64, COST), { encrypt, mac: { k, r } }).toString('base64');
  const key = JSON.stringify({ kdf: 'scrypt', ...COST, salt: salt.toString('base64'), data });
  writeFileSync(join(folder, 'keys', createHash('sha256').update(key).digest('hex')), key);
  const config = { version: 2, id: randomBytes(32).toString('hex'), chunker_polynomial: '3da3358b4dc173' };
  writeFileSync(join(folder, 'config'), seal(master, config));
}
