import { createHash } from 'node:crypto';
import type { MessageInitShape } from '@bufbuild/protobuf';
import { type BackupRecord, BackupRecordSchema } from '../../../gen/berth/internal/v1/backup_pb.ts';
import { fromBinary, toBinary } from '../../basics/codec/codec.ts';
import { BerthError, invalid, refuse } from '../../basics/errors/berth-error.ts';
import { type ByteReader, createByteReader } from './byte-reader.ts';

// A backup is the line "berth backup 1", then BackupRecords, each after its length in four bytes.

export const BACKUP_VERSION = 1;
const LENGTH_BYTES = 4;
const RECORD_MAX_BYTES = 8 * 2 ** 20;
const CHUNK_BYTES = 256 * 1024;
const FIRST_LINE_MAX_BYTES = 40;

export type RecordInit = MessageInitShape<typeof BackupRecordSchema>['kind'];

export function damaged(why: string): BerthError {
  return new BerthError('DataLoss', `the backup is damaged: ${why}`);
}

/** Reads the line that a backup of any version starts with. */
export async function readFirstLine(reader: ByteReader): Promise<{ line: Buffer; encrypted: boolean }> {
  const start = (await reader.peek(FIRST_LINE_MAX_BYTES)).toString('latin1');
  const [line, version, encrypted] = /^berth backup (\d+)( encrypted)?\n/.exec(start) ?? [];
  if (line === undefined) invalid('that file is not a Berth backup');
  if (Number(version) !== BACKUP_VERSION) {
    const versions = `format version ${version}, and this Berth reads version ${BACKUP_VERSION}`;
    refuse(`the backup has ${versions}; upgrade Berth to restore it`);
  }
  return { line: await reader.take(line.length), encrypted: encrypted !== undefined };
}

function frame(kind: RecordInit): Buffer {
  const body = toBinary(BackupRecordSchema, { kind });
  const length = Buffer.alloc(LENGTH_BYTES);
  length.writeUInt32BE(body.length);
  return Buffer.concat([length, body]);
}

/** The bytes of a file that holds these records, and their checksum. */
export async function* writeBackup(records: AsyncIterable<RecordInit> | Iterable<RecordInit>): AsyncIterable<Buffer> {
  const hash = createHash('sha256');
  let pending: Buffer[] = [Buffer.from(`berth backup ${BACKUP_VERSION}\n`)];
  let pendingBytes = 0;

  function flush(): Buffer {
    const chunk = Buffer.concat(pending);
    hash.update(chunk);
    pending = [];
    pendingBytes = 0;
    return chunk;
  }

  for await (const record of records) {
    const framed = frame(record);
    pending.push(framed);
    pendingBytes += framed.length;
    if (pendingBytes >= CHUNK_BYTES) yield flush();
  }
  yield Buffer.concat([flush(), frame({ case: 'checksum', value: hash.digest() })]);
}

function decode(body: Buffer): BackupRecord['kind'] {
  try {
    return fromBinary(BackupRecordSchema, body).kind;
  } catch {
    throw damaged('a record cannot be read');
  }
}

/** The records are known to be intact and complete only once the iteration has ended without an error. */
export async function* readBackup(chunks: AsyncIterable<Uint8Array>): AsyncIterable<BackupRecord['kind']> {
  const reader = createByteReader(chunks);
  async function take(count: number): Promise<Buffer> {
    const bytes = await reader.take(count);
    if (bytes.length < count) throw damaged('it ends early');
    return bytes;
  }

  try {
    const hash = createHash('sha256').update((await readFirstLine(reader)).line);
    while (true) {
      const length = await take(LENGTH_BYTES);
      if (length.readUInt32BE() > RECORD_MAX_BYTES) throw damaged('a record has an impossible length');
      const body = await take(length.readUInt32BE());
      const record = decode(body);
      if (record.case === 'checksum') {
        const expected = frame({ case: 'checksum', value: hash.digest() });
        if (!expected.equals(Buffer.concat([length, body]))) throw damaged('its checksum is wrong');
        if ((await reader.peek(1)).length > 0) throw damaged('something follows its end');
        return;
      }
      hash.update(length).update(body);
      yield record;
    }
  } finally {
    await reader.close();
  }
}
