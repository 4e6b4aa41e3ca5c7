import type { Node } from '../../gen/berth/v1/cluster_pb.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { isSimulated } from '../../libs/model/resources/simulated.ts';
import { useWatch } from '../client/use-watch.ts';
import { HealthBadge, HealthNotice } from '../components/health.tsx';
import { Age, chipsOf, Notice, Status } from '../components/indicators.tsx';
import { Facts, Page } from '../components/layout.tsx';
import { PodsCard } from '../components/pods.tsx';
import { Await, asSentence, Empty } from '../components/states.tsx';
import { DiskCards, VolumesCard } from '../fleet/disks.tsx';
import { LoadFigures } from '../fleet/load-figures.tsx';
import { useMachines } from '../fleet/machines.ts';

function describeNetwork({ spec, status }: Node): string | undefined {
  const { lacking, wireguardKey, unreachable = [] } = status?.network ?? {};
  if (lacking) return `Host ports: ${lacking}`;
  if (!spec?.podCidr) return undefined;
  const fault = unreachable.length > 0 ? `; cannot reach ${unreachable.join(', ')}` : '';
  return `${spec.podCidr}, by ${wireguardKey ? 'WireGuard' : 'VXLAN (not encrypted)'}${fault}`;
}

function About({ node }: { node: Node }) {
  const { nodeInfo: info, addresses, runtimes, network, limitations = [] } = node.status ?? {};
  return (
    <>
      <Facts
        of={{
          Address: addresses?.[0]?.address,
          'Pod network': describeNetwork(node),
          System: info && `${info.operatingSystem}/${info.architecture} ${info.kernelVersion}`,
          Agent: info?.agentVersion,
          Runtimes: runtimes?.join(', '),
          Joined: <Age of={metaOf(node).creationTimestamp} suffix=" ago" />,
          Taints: node.spec?.taints
            .map(({ key, value, effect }) => `${key}${value && `=${value}`}:${effect}`)
            .join(', '),
          Labels: chipsOf(metaOf(node).labels),
        }}
      />
      {[...limitations, ...(network?.problems ?? [])].map((limitation) => (
        <Notice key={limitation} tone="idle">
          {asSentence(limitation)}
        </Notice>
      ))}
    </>
  );
}

export function NodePage({ name }: { name: string }) {
  const { machines, ledger, inventories, volumes, hasOffers } = useMachines(name);
  const pods = useWatch(kinds.Pod, { node: name });
  const machine = machines.value?.[0];
  const status = machine && (
    <>
      <HealthBadge of={machine.health} />
      {isSimulated(machine.node.metadata?.labels) && <Status word="Simulated" tone="idle" />}
    </>
  );
  return (
    <Page title={name} trail={['Fleet']} status={status}>
      <Await for={machines}>
        {() =>
          machine && ledger ? (
            <>
              <HealthNotice of={machine.health} />
              <div class="figures">
                <LoadFigures machines={[machine]} hasOffers={hasOffers} />
              </div>
              <About node={machine.node} />
              <PodsCard pods={pods} without="Node" />
              <DiskCards storage={inventories.value?.[0]} space={ledger.spaceOn(name)} />
              <VolumesCard volumes={volumes.value ?? []} node={name} />
            </>
          ) : (
            <Empty title="Not found">There is no node {name}.</Empty>
          )
        }
      </Await>
    </Page>
  );
}
