import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { copyOn } from '../../../model/volumes/copies.ts';
import { shapeOfCopy } from './copies.ts';
import { describeMisfit } from './explain-misfit.ts';
import { diskAllocationOf } from './inventory.ts';
import { earlierCopyOn, movesByReplica, needOfReplica } from './replicas.ts';
import { requestFor } from './request.ts';
import { fitDisks, type PoolChoice } from './search.ts';
import type { NodeSpace } from './space.ts';
import type { StorageIndex } from './storage-index.ts';

function hasCopyOn(node: string, volume: PersistentVolume): boolean {
  return (
    diskAllocationOf(volume)?.node === node ||
    copyOn(volume.spec, node, 'Incoming', 'Superseded', 'Replica') !== undefined
  );
}

/** A pool for each copy that the named volumes lack on the node to which they would move, or why they do not fit. */
export function fitMove(
  names: readonly string[],
  space: NodeSpace,
  index: StorageIndex,
): readonly PoolChoice[] | string {
  const { node, spdk } = space;
  const lacking = names.flatMap((name) => index.volumes.get(name) ?? []).filter((volume) => !hasCopyOn(node, volume));
  const earlier = lacking.map((volume) => earlierCopyOn(node, volume, index)).find(Boolean);
  if (earlier) return `${node} ${earlier.detail}`;
  const needs = lacking.map((volume) => {
    const shape = shapeOfCopy(volume, index);
    return movesByReplica(volume) ? needOfReplica(volume, index) : { ...shape, name: shape.id, spdk };
  });
  const request = requestFor(...needs);
  const fit = fitDisks(request, space, 'spread');
  return fit.fits ? fit.choices : describeMisfit(request, space, fit);
}
