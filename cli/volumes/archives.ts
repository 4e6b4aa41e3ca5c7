import { randomBytes } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import { open, rename, rm, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { pipeline } from 'node:stream/promises';
import type { MessageInitShape } from '@bufbuild/protobuf';
import {
  type ExportVolumeRequestSchema,
  type ImportVolumeRequestSchema,
  VolumeService,
} from '../../gen/berth/v1/volume_service_pb.ts';
import type { BerthClient } from '../../libs/client/client.ts';
import { BerthError, messageOf } from '../../libs/errors/berth-error.ts';
import { createClient } from '../../libs/rpc/client.ts';
import { syncPath } from '../../libs/service/sync-path.ts';
import type { Name } from './claims.ts';

const PIECE_BYTES = 256 * 1024;

function fileError(verb: string, file: string): (cause: unknown) => never {
  return (cause) => {
    if (cause instanceof BerthError) throw cause;
    throw new BerthError('FailedPrecondition', `cannot ${verb} ${file}: ${messageOf(cause)}`, { cause });
  };
}

/** A file appears only once it is whole and on disk, so a failed export never passes for a backup, or replaces one. */
export async function exportVolume(
  client: BerthClient,
  request: MessageInitShape<typeof ExportVolumeRequestSchema>,
  file: string,
): Promise<void> {
  async function* pieces(): AsyncIterable<Uint8Array> {
    for await (const { data } of createClient(VolumeService, client.channel).exportVolume(request)) yield data;
  }
  if (file === '-') return pipeline(pieces, process.stdout, { end: false });
  const existing = await stat(file).catch(() => undefined);
  if (existing && !existing.isFile()) return pipeline(pieces, createWriteStream(file)).catch(fileError('write', file));
  const draft = `${file}.${randomBytes(4).toString('hex')}.part`;
  await pipeline(pieces, createWriteStream(draft, { flags: 'wx', mode: 0o600, flush: true }))
    .then(() => rename(draft, file))
    .then(() => syncPath(dirname(file)))
    .catch(fileError('write', file))
    .finally(() => rm(draft, { force: true }));
}

export async function openInput(file: string): Promise<AsyncIterable<Uint8Array>> {
  if (file === '-') return process.stdin;
  const handle = await open(file, 'r').catch(fileError('read', file));
  if ((await handle.stat()).isDirectory()) fileError('read', file)('it is a folder; pack it with tar');
  return handle.createReadStream({ highWaterMark: PIECE_BYTES });
}

export async function importVolume(
  client: BerthClient,
  { namespace, name }: Name,
  input: AsyncIterable<Uint8Array>,
): Promise<void> {
  async function* requests(): AsyncIterable<MessageInitShape<typeof ImportVolumeRequestSchema>> {
    yield { event: { case: 'target', value: { namespace, claim: name } } };
    for await (const value of input) yield { event: { case: 'data', value } };
    yield { event: { case: 'end', value: true } };
  }
  for await (const _done of createClient(VolumeService, client.channel).importVolume(requests())) return;
  throw new BerthError('Unavailable', 'the import was not confirmed');
}
