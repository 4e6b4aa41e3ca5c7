import type { PersistentVolumeClaim } from '../../gen/berth/v1/volume_pb.ts';
import { claimHealth } from '../../libs/model/health/storage-health.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { describeBytes } from '../../libs/model/resources/quantity.ts';
import { capacityOfClaim, requestedBytes } from '../../libs/model/volumes/claims.ts';
import { useWatch } from '../client/use-watch.ts';
import { HealthCell } from '../components/health.tsx';
import { NodeLink } from '../components/indicators.tsx';
import { ageOf, ListPage, linkedName, namespaceOf } from '../components/list-page.tsx';
import { Empty } from '../components/states.tsx';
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
  return (
    <ListPage
      title="Volumes"
      objects={useWatch(kinds.PersistentVolumeClaim, { namespace: chosenNamespace.use() })}
      columns={{
        Claim: linkedName,
        Namespace: namespaceOf,
        Status: (claim) => <HealthCell of={claimHealth(claim)} />,
        Size: sizeOf,
        Class: ({ spec }) => spec?.storageClassName,
        Node: ({ status }) => <NodeLink name={status?.node} />,
        Age: ageOf,
      }}
      empty={<Empty title="No volumes yet">A pod gets one through a PersistentVolumeClaim.</Empty>}
    />
  );
}
