// Why a volume cannot be backed up now.

import type { PersistentVolume } from '../../../gen/berth/v1/volume_pb.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { isShared } from '../../../libs/model/volumes/classes.ts';
import { movingCopyOf } from '../../../libs/model/volumes/copies.ts';
import { defineIndex } from '../../../libs/transport/feed/indexes.ts';
import type { Caches } from '../caches.ts';

export interface Obstacle {
  readonly why: string;
  /** It needs no help to pass: the volume is being made or moved, or its node is silent. */
  readonly mayPass: boolean;
}

type Informers = Pick<Caches, 'informer'>;

const releasedBy = defineIndex(({ spec, status }: PersistentVolume) =>
  status?.phase === 'Released' && spec?.claimRef && !spec.divergedFrom ? [keyOf(spec.claimRef)] : [],
);

/**
 * The claim's earlier volume, if its data is out of reach and this one was started empty in its place. The claim's
 * backups may then be all that is left, and backups of the new volume would push them out of retention.
 */
function lostPredecessorOf(volume: PersistentVolume, { informer }: Informers): PersistentVolume | undefined {
  const { claimRef, fromBackup, origin } = volume.spec ?? {};
  if (!claimRef || fromBackup || origin || volume.status?.backups.some(({ lastSnapshot }) => lastSnapshot)) return;
  const volumes = informer(kinds.PersistentVolume);
  return releasedBy(volumes, keyOf(claimRef))
    .flatMap((name) => volumes.items.get(name) ?? [])
    .find((earlier) => earlier.status?.provisioned && earlier.status.data?.state !== 'Ready');
}

export function obstacleTo(volume: PersistentVolume, caches: Informers): Obstacle | undefined {
  const lasting = (why: string): Obstacle => ({ why, mayPass: false });
  const passing = (why: string): Obstacle => ({ why, mayPass: true });
  const { node = '', type = '' } = volume.spec?.allocation ?? {};
  if (!isShared(type)) return lasting(`a ${type} volume cannot have snapshots, which backups are read from`);
  if (volume.spec?.origin?.readOnly) return lasting('it is a mounted snapshot; back up the claim that it was taken of');
  const { state = 'Preparing', message } = volume.status?.data ?? {};
  if (state === 'Preparing') return passing('its volume is still being made or restored');
  if (state !== 'Ready') return { why: `its volume is ${state}: ${message}`, mayPass: state === 'Unknown' };
  if (movingCopyOf(volume.spec)) return passing('its volume is being moved');
  const lost = lostPredecessorOf(volume, caches);
  if (lost) {
    const { name } = metaOf(lost);
    const advice = `restore the claim from a backup, or start afresh with "berth delete pv ${name} --force"`;
    return lasting(`it took the place of the lost volume ${name}, whose backups it would push out; ${advice}`);
  }
  const disks = caches.informer(kinds.NodeLocalStorage).items.get(node)?.status;
  if (disks?.hasRestic) return undefined;
  if (disks === undefined) return passing(`${node} has not described its disks yet`);
  const { restic } = disks.lacks;
  return lasting(restic ? `${node} lacks restic: ${restic}` : `the agent on ${node} is too old; upgrade it`);
}
