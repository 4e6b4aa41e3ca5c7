import { open } from 'node:fs/promises';
import { pipeline } from 'node:stream/promises';
import type { MessageInitShape } from '@bufbuild/protobuf';
import {
  type ExportVolumeRequestSchema,
  type ImportVolumeRequestSchema,
  VolumeService,
} from '../../gen/berth/v1/volume_service_pb.ts';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import type { NamespacedName } from '../objects/targets.ts';
import { cannotRead, writeOutput } from '../output/file.ts';

const PIECE_BYTES = 256 * 1024;

/** The file appears only once complete and flushed, so a failed export never looks like a backup or replaces one. */
export async function exportVolume(
  client: BerthClient,
  request: MessageInitShape<typeof ExportVolumeRequestSchema>,
  file: string,
): Promise<void> {
  async function* pieces(): AsyncIterable<Uint8Array> {
    for await (const { data } of createClient(VolumeService, client.channel).exportVolume(request)) yield data;
  }
  if (file === '-') return pipeline(pieces, process.stdout, { end: false });
  await writeOutput(file, pieces());
}

export async function openInput(file: string): Promise<AsyncIterable<Uint8Array>> {
  if (file === '-') return process.stdin;
  const handle = await open(file, 'r').catch(cannotRead(file));
  if ((await handle.stat()).isDirectory()) cannotRead(file)('it is a folder; pack it with tar');
  return handle.createReadStream({ highWaterMark: PIECE_BYTES });
}

export async function importVolume(
  client: BerthClient,
  { namespace, name }: NamespacedName,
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
