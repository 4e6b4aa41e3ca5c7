import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { type RecordInit, readBackup, writeBackup } from './file.ts';
import { decrypted, encrypted } from './passphrase.ts';

const records: RecordInit[] = [
  { case: 'header', value: { keys: 'the keys', revision: 3n } },
  { case: 'entry', value: { collection: 'secrets', key: 'a', value: Buffer.from('hunter2') } },
  { case: 'slug', value: 'app/one' },
  { case: 'data', value: Buffer.from('code') },
];
const file = await buffer(writeBackup(records));

function read(bytes: Buffer, passphrase?: string, pieceBytes = 7): Promise<unknown[]> {
  const pieces = Array.from({ length: Math.ceil(bytes.length / pieceBytes) }, (_, index) =>
    bytes.subarray(index * pieceBytes, (index + 1) * pieceBytes),
  );
  return Readable.from(readBackup(decrypted(Readable.from(pieces), passphrase))).toArray();
}

function flipped(bytes: Buffer, index: number): Buffer {
  const copy = Buffer.from(bytes);
  copy.writeUInt8(copy.readUInt8(index) ^ 1, index);
  return copy;
}

test('records come back as they were written, however the file is split', async () => {
  for (const pieceBytes of [1, 7, 1_000]) {
    expect(await read(file, undefined, pieceBytes)).toMatchObject(records.map((record) => ({ case: record?.case })));
  }
  expect((await read(file))[1]).toMatchObject({
    value: { key: 'a', value: expect.toSatisfy((v) => `${Buffer.from(v)}` === 'hunter2') },
  });
});

test('a file that is cut anywhere, changed anywhere or added to is refused', async () => {
  const refusal = /damaged|not a Berth backup|format version/;
  for (let index = 0; index < file.length; index++) {
    await expect(read(file.subarray(0, index))).rejects.toThrow(refusal);
    await expect(read(flipped(file, index))).rejects.toThrow(refusal);
  }
  await expect(read(Buffer.concat([file, Buffer.of(0)]))).rejects.toThrow('something follows its end');
});

test('a later format is refused by name', async () => {
  await expect(read(Buffer.from('berth backup 2\n'))).rejects.toThrow(
    'format version 2, and this Berth reads version 1',
  );
});

test('an encrypted file shows nothing, and opens only whole and with its passphrase', async () => {
  const sealed = await buffer(encrypted(writeBackup(records), 'café'));
  expect(sealed.includes('hunter2')).toBe(false);
  expect(await read(sealed, 'cafe\u0301')).toEqual(await read(file));
  await expect(read(sealed)).rejects.toThrow('is encrypted; give --passphrase-file');
  await expect(read(sealed, 'tea')).rejects.toThrow("not the backup's passphrase");
  await expect(read(flipped(sealed, sealed.length - 1), 'café')).rejects.toThrow('altered or cut short');
  await expect(read(file, 'café')).rejects.toThrow('has no passphrase');
});

test('a backup too large to encrypt is refused, with what to do instead', async () => {
  const claimingSize = (length: number): Buffer => Object.defineProperty(Buffer.of(0), 'length', { value: length });
  const halves = Readable.from([claimingSize(2 ** 35), claimingSize(2 ** 35)]);
  await expect(buffer(encrypted(halves, 'tea'))).rejects.toThrow('at most 64 GiB; use --without-slugs');
});
