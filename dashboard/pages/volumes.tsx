import type { ComponentChildren } from 'preact';
import type { PersistentVolumeClaim } from '../../gen/berth/v1/volume_pb.ts';
import { type VolumeCopies, VolumeService } from '../../gen/berth/v1/volume_service_pb.ts';
import { isUnprotected } from '../../libs/model/health/protection.ts';
import { claimHealth } from '../../libs/model/health/storage-health.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { describeBytes } from '../../libs/model/resources/quantity.ts';
import { capacityOfClaim, requestedBytes } from '../../libs/model/volumes/claims.ts';
import { usePoll } from '../client/use-poll.ts';
import { useWatch } from '../client/use-watch.ts';
import { HealthCell } from '../components/health.tsx';
import { NodeLink } from '../components/indicators.tsx';
import { ageOf, ListPage, linkedName, namespaceOf } from '../components/list-page.tsx';
import { agoOrNever, PoliciesCard, Replicas, UnprotectedCard } from '../components/protection.tsx';
import { Empty } from '../components/states.tsx';
import { keyOfObject } from '../format.ts';
import { chosenNamespace } from '../location.ts';

function sizeOf(claim: PersistentVolumeClaim) {
  const [made, asked] = [capacityOfClaim(claim), requestedBytes(claim.spec)];
  return (
    <>
      {made > 0 ? describeBytes(made) : '–'}
      {asked > made && <small>{describeBytes(asked)} requested</small>}
    </>
  );
}

export function VolumesPage() {
  const namespace = chosenNamespace.use();
  const claims = useWatch(kinds.PersistentVolumeClaim, { namespace });
  const policies = useWatch(kinds.BackupPolicy, { namespace });
  const live = usePoll(VolumeService.method.listCopies, { namespace }, { marksStale: false });
  // Ages from before an error would pass for fresh ones.
  const copiesByClaim = new Map(live.error ? [] : live.value?.volumes.map((copies) => [copies.claim, copies]));
  const ofCopies = (cell: (copies: VolumeCopies) => ComponentChildren) => (claim: PersistentVolumeClaim) => {
    const copies = copiesByClaim.get(keyOfObject(claim));
    return copies ? cell(copies) : claim.status?.node && live.error ? 'Unknown' : '–';
  };
  const unprotected = (claims.value ?? []).filter((claim) => {
    const copies = copiesByClaim.get(keyOfObject(claim));
    return copies && isUnprotected(claim, copies);
  });
  return (
    <ListPage
      title="Volumes"
      objects={claims}
      columns={{
        Claim: linkedName,
        Namespace: namespaceOf,
        Status: (claim) => <HealthCell of={claimHealth(claim)} />,
        Size: sizeOf,
        Class: ({ spec }) => spec?.storageClassName,
        Node: ({ status }) => <NodeLink name={status?.node} />,
        Replicas: ofCopies((copies) => <Replicas of={copies} />),
        'Backed up': ofCopies(({ lastBackupTime }) => agoOrNever(lastBackupTime)),
        'Proved restorable': ofCopies(({ lastRestoreTestTime }) => agoOrNever(lastRestoreTestTime)),
        Age: ageOf,
      }}
      empty={<Empty title="No volumes yet">A pod gets one through a PersistentVolumeClaim.</Empty>}
    >
      {unprotected.length > 0 && <UnprotectedCard claims={unprotected} />}
      {policies.value && <PoliciesCard policies={policies.value} />}
    </ListPage>
  );
}
