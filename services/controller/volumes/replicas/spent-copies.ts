// The end of a replica: its node wipes it, and only then is its space given back.

import type { PersistentVolume, VolumeCopy } from '../../../../gen/berth/v1/volume_pb.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { copiesOf, copyOn, hasReplicaData, movingCopyOf, withCopies } from '../../../../libs/model/volumes/copies.ts';
import { canEnterPool } from '../../../../libs/model/volumes/moves.ts';
import { isReplicated } from '../../../../libs/model/volumes/replication.ts';
import { check, type Transaction } from '../../../../libs/transport/store/operations.ts';
import { isSilent } from '../../nodes/node-status.ts';
import type { ReplicaContext } from './observe-group.ts';
import { reportOn } from './reports.ts';

function discardedOn({ spec }: PersistentVolume): string[] {
  return copiesOf(spec).flatMap(({ role, allocation }) => (role === 'Discarded' && allocation ? allocation.node : []));
}

/** Drops the entries of discarded copies that are gone, and each Clone that then has no copy to serve. */
export function withoutSpentCopies(volume: PersistentVolume, isGone: (copy: VolumeCopy) => boolean): PersistentVolume {
  const { spec } = volume;
  const left = withCopies(
    volume,
    copiesOf(spec).filter((copy) => copy.role !== 'Discarded' || !isGone(copy)),
  );
  // An image outside a pool has no clone, and the move that takes it in may need that room.
  const isOutsidePool = volume.status?.data?.state === 'Ready' && canEnterPool(volume);
  const needsClone = isReplicated(spec) && (!isOutsidePool || hasReplicaData(left.spec));
  const serves = (node = ''): boolean =>
    node === spec?.allocation?.node
      ? needsClone || movingCopyOf(spec) !== undefined
      : movingCopyOf(spec) !== undefined || copyOn(left.spec, node, 'Replica', 'Discarded') !== undefined;
  const copies = copiesOf(left.spec).filter(({ role, allocation }) => role !== 'Clone' || serves(allocation?.node));
  return copies.length === copiesOf(spec).length ? volume : withCopies(volume, copies);
}

/** Frees the space of copies that their nodes have wiped. A node that has been deleted is not waited for. */
export function freeSpentCopies(context: ReplicaContext, volume: PersistentVolume): Transaction {
  const deleted = discardedOn(volume).filter((node) => context.view.node(node) === undefined);
  const isGone = (copy: VolumeCopy): boolean =>
    deleted.includes(copy.allocation?.node ?? '') || reportOn(context.offers.offers, volume, copy)?.wiped === true;
  const next = withoutSpentCopies(volume, isGone);
  // A node may be so new that the volume reached the caches first.
  const stillMissing = deleted.map((key) => check({ collection: kinds.Node.collection, key, ifRevision: 0n }));
  return next === volume ? [] : [...stillMissing, putObject(next)];
}

/** Why a node does not wipe its discarded copy, or '' if nothing is known to stop it. */
export function obstacleToWiping(
  { view, offers }: Pick<ReplicaContext, 'view' | 'offers'>,
  volume: PersistentVolume,
  node: string,
): string {
  const remedy = `if it is gone for good, "berth delete node ${node}"`;
  if (isSilent(view.node(node))) return `${node} is silent, and has a replica to wipe; ${remedy}`;
  const copy = copyOn(volume.spec, node, 'Discarded');
  const report = copy && reportOn(offers.offers, volume, copy);
  return report?.failed ? `${node} cannot wipe its replica: ${report.problem}` : '';
}

/** Says why the record of a volume that is being wiped stays, if that is for a replica that its node has not wiped. */
export function noteWipingWait(context: ReplicaContext, volume: PersistentVolume): Transaction {
  const { status } = volume;
  const obstacles = discardedOn(volume).map((node) => obstacleToWiping(context, volume, node));
  const replicationMessage = obstacles.find(Boolean) ?? '';
  if (!status || status.replicationMessage === replicationMessage) return [];
  const next: PersistentVolume = { ...volume, status: { ...status, replicationMessage } };
  return [putObject(next)];
}
