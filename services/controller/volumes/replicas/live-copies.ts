import { create } from '@bufbuild/protobuf';
import type { PersistentVolume, VolumeCopy } from '../../../../gen/berth/v1/volume_pb.ts';
import {
  type LiveReplica,
  LiveReplicaSchema,
  type VolumeCopies,
  VolumeCopiesSchema,
} from '../../../../gen/berth/v1/volume_service_pb.ts';
import { holderOf } from '../../../../libs/decisions/placement/disks/storage-index.ts';
import { backupsOf } from '../../../../libs/model/health/backup-health.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf, timestamp } from '../../../../libs/model/resources/metadata.ts';
import { replicasOf } from '../../../../libs/model/volumes/copies.ts';
import type { Caches } from '../../caches.ts';
import { copiesAsked } from './asked-copies.ts';
import { replicaStateOf } from './replica-state.ts';
import { reportOn } from './reports.ts';

type Sources = Pick<Caches, 'offers' | 'informer'>;

function liveReplica({ offers, informer }: Sources, volume: PersistentVolume, copy: VolumeCopy): LiveReplica {
  const name = copy.allocation?.node ?? '';
  const report = reportOn(offers.offers, volume, copy);
  const evidence = { name, node: informer(kinds.Node).items.get(name), report };
  const { state, message, ageMs } = replicaStateOf(volume, evidence, Date.now());
  return create(LiveReplicaSchema, {
    node: name,
    state,
    message,
    ageSeconds: ageMs && ageMs / 1000,
    pendingBytes: BigInt(report?.pendingBytes ?? 0),
    lastScrubTime: report?.scrubbedAtMs ? timestamp(report.scrubbedAtMs) : '',
  });
}

/** A volume's copies as they are now. */
export function volumeCopiesOf(sources: Sources, volume: PersistentVolume): VolumeCopies {
  const { lastBackupTime, lastRestoreTestTime } = backupsOf(volume);
  return create(VolumeCopiesSchema, {
    volume: metaOf(volume).name,
    claim: holderOf(volume),
    node: volume.spec?.allocation?.node,
    wanted: copiesAsked(sources, volume),
    replicas: replicasOf(volume.spec).map((copy) => liveReplica(sources, volume, copy)),
    lastBackupTime,
    lastRestoreTestTime,
    message: volume.status?.replicationMessage,
  });
}

/** The copies of each volume that has a claim or a replica, in one namespace or in all. */
export function listVolumeCopies(sources: Sources, namespace = ''): VolumeCopies[] {
  const isListed = (volume: PersistentVolume): boolean => {
    const { spec } = volume;
    if (spec?.podVolume || (namespace !== '' && spec?.claimRef?.namespace !== namespace)) return false;
    return holderOf(volume) !== undefined || replicasOf(spec).length > 0;
  };
  const volumes = [...sources.informer(kinds.PersistentVolume).items.values()];
  return volumes.filter(isListed).map((volume) => volumeCopiesOf(sources, volume));
}
