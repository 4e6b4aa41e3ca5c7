// The entries that replicas add to a volume's copies, and whether a stored volume's fit.

import { create } from '@bufbuild/protobuf';
import { type PersistentVolume, type VolumeCopy, VolumeCopySchema } from '../../../../gen/berth/v1/volume_pb.ts';
import { metaOf } from '../../../model/resources/metadata.ts';
import { copiesOf, copyOn, movingCopyOf, withCopies } from '../../../model/volumes/copies.ts';
import { describeMisfit, explainNoReplication } from './explain-misfit.ts';
import { type DiskAllocation, toDiskAllocation } from './inventory.ts';
import type { DiskLedger } from './ledger.ts';
import { earlierCopyOn, needOfReplica } from './replicas.ts';
import { requestFor } from './request.ts';
import { reservationsFor } from './reservations.ts';
import { fitDisks } from './search.ts';
import { shortagesOf } from './space.ts';

export function cloneBeside({ node, type, pool, bytes }: DiskAllocation, generation: number): VolumeCopy {
  const allocation = { node, type, pool, bytes: BigInt(bytes) };
  return create(VolumeCopySchema, { allocation, role: 'Clone', generation });
}

/** A new replica, and the clone that it applies changes to. */
export function replicaEntries(allocation: DiskAllocation, generation: number): VolumeCopy[] {
  const replica = { ...cloneBeside(allocation, generation), role: 'Replica', id: crypto.randomUUID() };
  return [replica, cloneBeside(allocation, generation)];
}

/** Why the volume can be given no replica now, on any node. */
export function whyNoReplicas(volume: PersistentVolume, ledger: DiskLedger): string | undefined {
  const { spec, status } = volume;
  const { name } = metaOf(volume);
  if (spec?.origin?.readOnly) return `${name} is a mounted snapshot`;
  if (movingCopyOf(spec)) return `${name} is being moved`;
  if (!status?.data?.pooled) return `${name} is not an image in a pool`;
  const source = ledger.spaceOn(spec?.allocation?.node ?? '');
  return source.agent?.replicates ? undefined : `${source.node} ${explainNoReplication(source).detail}`;
}

/** The volumes, each with one more replica on the node and a clone of its primary copy, and the space that takes. */
export function fitNewReplicas(
  volumes: readonly PersistentVolume[],
  node: string,
  ledger: DiskLedger,
): { volumes: PersistentVolume[]; charges: DiskAllocation[] } | string {
  const { storageIndex } = ledger;
  for (const volume of volumes) {
    const earlier = earlierCopyOn(node, volume, storageIndex);
    const refusal = whyNoReplicas(volume, ledger) ?? (earlier && `${node} ${earlier.detail}`);
    if (refusal) return refusal;
  }
  const request = requestFor(...volumes.map((volume) => needOfReplica(volume, storageIndex)));
  const fit = fitDisks(request, ledger.spaceOn(node), 'spread');
  if (!fit.fits) return describeMisfit(request, ledger.spaceOn(node), fit);

  const clones: DiskAllocation[] = [];
  const changed = volumes.map((volume) => {
    const { spec } = volume;
    const { allocation, dataGeneration = 0 } = spec ?? {};
    const choice = fit.choices.find(({ need }) => need.name === metaOf(volume).name);
    if (!allocation || !choice) return volume;
    const primary = toDiskAllocation(allocation);
    const lacking = copyOn(spec, primary.node, 'Clone') ? [] : [primary];
    clones.push(...lacking);
    const replica = replicaEntries({ ...primary, node, pool: choice.pool.name }, dataGeneration);
    return withCopies(volume, [
      ...copiesOf(spec),
      ...lacking.map((each) => cloneBeside(each, dataGeneration)),
      ...replica,
    ]);
  });
  const [shortage] = shortagesOf(clones, ledger);
  if (shortage) return `${shortage} for the clone of the primary copy`;
  return { volumes: changed, charges: [...reservationsFor(node, fit.choices), ...clones] };
}
