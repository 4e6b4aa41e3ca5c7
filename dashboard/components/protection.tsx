import type { BackupPolicy } from '../../gen/berth/v1/backup_policy_pb.ts';
import type { PersistentVolumeClaim } from '../../gen/berth/v1/volume_pb.ts';
import type { VolumeCopies } from '../../gen/berth/v1/volume_service_pb.ts';
import { backupPolicyHealth } from '../../libs/model/health/backup-health.ts';
import { describeReplica } from '../../libs/model/health/protection.ts';
import { describeBytes } from '../../libs/model/resources/quantity.ts';
import { capacityOfClaim } from '../../libs/model/volumes/claims.ts';
import { HealthCell } from './health.tsx';
import { Age, NodeLink } from './indicators.tsx';
import { byKey, linkedName, namespaceOf, uidOf } from './list-page.tsx';
import { Empty } from './states.tsx';
import { TableCard } from './table.tsx';

export const agoOrNever = (time: string | undefined) => (time ? <Age of={time} suffix=" ago" /> : 'Never');

export function Replicas({ of: { replicas, wanted } }: { of: VolumeCopies }) {
  const missing = wanted - 1 - replicas.length;
  return (
    <>
      {replicas.map((replica) => (
        <div key={replica.node}>
          <NodeLink name={replica.node} />{' '}
          <span class={replica.state === 'Current' ? '' : 'prose bad'}>{describeReplica(replica)}</span>
        </div>
      ))}
      {missing > 0 ? <span class="prose bad">{missing} missing</span> : replicas.length === 0 && 'None'}
    </>
  );
}

export function UnprotectedCard({ claims }: { claims: readonly PersistentVolumeClaim[] }) {
  return (
    <TableCard
      title="One copy and no backup"
      rows={[...claims].sort(byKey)}
      keyOf={uidOf}
      columns={{
        Claim: linkedName,
        Namespace: namespaceOf,
        Size: (claim) => describeBytes(capacityOfClaim(claim)),
        'Would be lost with': ({ status }) => <NodeLink name={status?.node} />,
      }}
    />
  );
}

export function PoliciesCard({ policies }: { policies: readonly BackupPolicy[] }) {
  return (
    <TableCard
      title="Backup policies"
      rows={[...policies].sort(byKey)}
      keyOf={uidOf}
      empty={<Empty title="No policies">A BackupPolicy backs up claims on a schedule, and tests the backups.</Empty>}
      columns={{
        Policy: linkedName,
        Namespace: namespaceOf,
        Status: (policy) => <HealthCell of={backupPolicyHealth(policy)} />,
        Schedule: ({ spec }) => <code>{spec?.schedule}</code>,
        To: ({ spec }) => spec?.target?.to,
        Claims: ({ spec, status }) => `${status?.claims ?? '–'}${spec?.controlPlane ? ', and the control plane' : ''}`,
        'Backed up': ({ status }) => agoOrNever(status?.lastBackupTime),
        'Proved restorable': ({ status }) => agoOrNever(status?.lastRestoreTestTime),
      }}
    />
  );
}
