import type { NodeLocalStorage, PersistentVolume } from '../../gen/berth/v1/volume_pb.ts';
import type { NodeSpace } from '../../libs/decisions/placement/disks/space.ts';
import { storedCopiesOf } from '../../libs/model/health/protection.ts';
import { volumeHealth } from '../../libs/model/health/storage-health.ts';
import { keyOf, metaOf } from '../../libs/model/resources/metadata.ts';
import { describeBytes } from '../../libs/model/resources/quantity.ts';
import { copyOn, movingCopyOf } from '../../libs/model/volumes/copies.ts';
import { displayDataState } from '../../libs/model/volumes/volume-state.ts';
import { HealthBadge } from '../components/health.tsx';
import { Meter } from '../components/indicators.tsx';
import { byKey, uidOf } from '../components/list-page.tsx';
import { Empty } from '../components/states.tsx';
import { TableCard } from '../components/table.tsx';
import { describeLoad, shareOf } from './machines.ts';

interface Disk {
  readonly type: string;
  readonly name: string;
  readonly bytes: bigint;
  /** Why it is withdrawn. */
  readonly message: string;
  readonly notes: readonly (string | false)[];
}

function DiskTable({ title, disks, space }: { title: string; disks: readonly Disk[]; space: NodeSpace }) {
  function reserved({ type, name }: Disk) {
    const pool = space.pools.find((each) => each.type === type && each.name === name);
    if (pool === undefined) return <small>Not offered</small>;
    const load = { used: pool.used, total: pool.bytes };
    return (
      <span class="gauge">
        <Meter share={shareOf(load)} />
        {describeLoad('Disk', load)}
      </span>
    );
  }
  return (
    <TableCard
      title={title}
      rows={disks}
      keyOf={({ type, name }) => `${type} ${name}`}
      empty={<Empty title="None reported" />}
      columns={{
        Name: ({ name }) => name,
        Type: ({ type }) => type,
        Size: ({ bytes }) => describeBytes(Number(bytes)),
        Reserved: reserved,
        Notes: ({ message, notes }) => (
          <span class={`prose ${message && 'bad'}`}>{message || notes.filter(Boolean).join(', ')}</span>
        ),
      }}
    />
  );
}

export function DiskCards({ storage, space }: { storage: NodeLocalStorage | undefined; space: NodeSpace }) {
  const info = storage?.status?.nodeStorageInfo;
  const { volumeGroups = [], directories = [], mountPoints = [], deviceInfo = [] } = info ?? {};
  const shared: Disk[] = [
    ...volumeGroups.map((each) => ({ ...each, type: 'LVM', bytes: each.total, notes: each.physicalVolumes })),
    ...directories.map((each) => {
      const notes = [each.path, !each.sizeEnforced && 'sizes not enforced'];
      return { ...each, type: 'Directory', bytes: each.allocatable, notes };
    }),
  ];
  const whole: Disk[] = [
    ...mountPoints.map((each) => {
      const notes = [each.device, each.fsType, each.readOnly && 'read-only'];
      return { ...each, type: 'MountPoint', bytes: each.total, notes };
    }),
    ...deviceInfo.map((each) => {
      const notes = [each.mediaType, each.model, each.serial, each.contents, each.readOnly && 'read-only'];
      return { ...each, type: 'Device', bytes: each.total, notes };
    }),
  ];
  return (
    <>
      <DiskTable title="Volume groups and directories" disks={shared} space={space} />
      <DiskTable title="Disks" disks={whole} space={space} />
    </>
  );
}

export function claimOf(volume: PersistentVolume): string {
  return volume.spec?.claimRef ? keyOf(volume.spec.claimRef) : metaOf(volume).name;
}

function describeCopyOn(node: string, volume: PersistentVolume): string {
  const replica = storedCopiesOf(volume).replicas.find((each) => each.node === node);
  if (replica) return `Replica, ${replica.state.toLowerCase()}`;
  const other = copyOn(volume.spec, node, 'Incoming', 'Superseded', 'Discarded');
  if (other) return other.role;
  return volume.spec?.divergedFrom && volume.status?.phase !== 'Bound' ? 'Diverged' : 'Primary';
}

/** Includes replicas, and volumes that are moving to or from the node, since each copy uses space. */
export function VolumesCard({ volumes, node }: { volumes: readonly PersistentVolume[]; node: string }) {
  const copyOf = ({ spec }: PersistentVolume) =>
    spec?.allocation?.node === node
      ? spec.allocation
      : copyOn(spec, node, 'Incoming', 'Superseded', 'Replica', 'Discarded')?.allocation;
  const here = volumes.filter(copyOf).sort(byKey);
  return (
    <TableCard
      title="Volumes"
      rows={here}
      keyOf={uidOf}
      empty={<Empty title="No volumes" />}
      columns={{
        Claim: claimOf,
        Status: (volume) => <HealthBadge of={volumeHealth(volume)} />,
        Data: (volume) => (
          <>
            {displayDataState(volume).replace(',SizeNotEnforced', ', size not enforced')}
            {movingCopyOf(volume.spec) && ', moving'}
            <small>{volume.status?.data?.message}</small>
          </>
        ),
        Size: (volume) => describeBytes(Number(copyOf(volume)?.bytes)),
        Copy: (volume) => describeCopyOn(node, volume),
        Pool: (volume) => `${copyOf(volume)?.pool} (${copyOf(volume)?.type})`,
        Volume: (volume) => <code>{metaOf(volume).name}</code>,
      }}
    />
  );
}
