import type { SourceOffer } from '../../../../gen/berth/internal/v1/transfer_pb.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import type { DiskContext } from '../context.ts';
import type { Copies } from '../copies/copies.ts';
import type { CopyPlace, CopyRecord } from '../copies/records.ts';
import { imageBytes } from '../drivers/image-files.ts';
import { notFound } from '../tools/disk-tools.ts';
import { createBlockReceiver } from '../transfer/blocks/blocks.ts';
import { createFileReceiver } from '../transfer/files/files.ts';
import type { PassReceiver } from '../transfer/pass.ts';

/** The last pass by blocks reads a whole disk with the pod stopped. Past this size, a pass by files is quicker. */
const WHOLE_READ_MAX_BYTES = 4 * 2 ** 30;

export type CopyMethod = NonNullable<CopyRecord['filling']>['method'];

/** How a place on this node is to be filled from a source. */
export async function chooseMethod(context: DiskContext, place: CopyPlace, source: SourceOffer): Promise<CopyMethod> {
  if (place.block) return 'blocks';
  const isImage = place.type === 'Directory';
  const isAlike =
    source.deviceType === place.type &&
    source.bytes === place.bytes &&
    (!isImage || (await context.copies.directories.makesImages()));
  if (isAlike && (isImage ? source.tracksExtents : place.bytes <= WHOLE_READ_MAX_BYTES)) return 'blocks';
  const here = await context.rsyncProblem();
  if (!here && !source.rsyncProblem) return 'files';
  if (isAlike) return 'blocks';
  const where = here ? `on ${context.node} ${here}` : `on the node that has its data ${source.rsyncProblem}`;
  throw new BerthError('Unimplemented', `its files are copied by rsync, but ${where}`);
}

/** Makes the place ready to be filled. One that is filled by blocks gets no file system of its own. */
export function createEmpty(copies: Copies, place: CopyPlace, method: CopyMethod): Promise<void> {
  const bytes = place.type === 'Directory' ? imageBytes(place) : place.bytes;
  return copies.driverOf(place).create({ ...place, bytes, block: method === 'blocks' });
}

interface ReceiverOptions {
  readonly method: CopyMethod;
  readonly source: SourceOffer;
  /** When an earlier agent began to fill the place. Left out for a place that has just been made. */
  readonly writtenSinceMs?: number;
}

export async function openReceiver(copies: Copies, place: CopyPlace, options: ReceiverOptions): Promise<PassReceiver> {
  const empty = options.writtenSinceMs === undefined;
  const device = await copies.driverOf(place).deviceOf(place);
  if (options.method === 'files') {
    const { path } = await copies.attach(place);
    return createFileReceiver(path, { ...options, empty, takesDeviceNodes: device !== undefined });
  }
  if (device === undefined) notFound('its image is not there');
  if (await copies.fileSystems.isMounted(place)) await copies.fileSystems.release(place, device);
  // A disk may hold anything past its first mebibyte, and a new logical volume what an earlier one left.
  return createBlockReceiver(device, { empty: empty && place.type === 'Directory' });
}
