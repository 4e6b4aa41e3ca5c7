import { kinds } from '../../libs/resources/kinds.ts';
import { describeBytes } from '../../libs/resources/quantity.ts';
import { requestedBytes } from '../../libs/volumes/claims.ts';
import { phaseWord } from '../../libs/volumes/volume-state.ts';
import { useWatch } from '../client/use-watch.ts';
import { chosenNamespace } from '../location.ts';
import { ageOf, ListPage, linkedName, namespaceOf } from '../parts/list-page.tsx';
import { NodeLink, Status } from '../parts/marks.tsx';
import { Empty } from '../parts/states.tsx';

export function VolumesPage() {
  return (
    <ListPage
      title="Volumes"
      objects={useWatch(kinds.PersistentVolumeClaim, { namespace: chosenNamespace.use() })}
      columns={{
        Claim: linkedName,
        Namespace: namespaceOf,
        Status: (claim) => (
          <>
            <Status word={phaseWord(claim)} />
            <small>{claim.status?.conditions.map(({ type, message }) => message || type).join('; ')}</small>
          </>
        ),
        Size: ({ spec }) => describeBytes(requestedBytes(spec)),
        Class: ({ spec }) => spec?.storageClassName,
        Node: ({ status }) => <NodeLink name={status?.node} />,
        Age: ageOf,
      }}
      empty={<Empty title="No volumes yet">A pod gets one through a PersistentVolumeClaim.</Empty>}
    />
  );
}
