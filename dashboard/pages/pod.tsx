import { useState } from 'preact/hooks';
import { ClusterService } from '../../gen/berth/v1/cluster_service_pb.ts';
import type { Container, ContainerPort, ContainerStatus } from '../../gen/berth/v1/container_pb.ts';
import type { Pod } from '../../gen/berth/v1/pod_pb.ts';
import { PodService } from '../../gen/berth/v1/pod_service_pb.ts';
import { podHealth } from '../../libs/model/health/pod-health.ts';
import { readyCount, restartsOf } from '../../libs/model/pods/pod-state.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { controllerOf, metaOf } from '../../libs/model/resources/metadata.ts';
import { usePoll } from '../client/use-poll.ts';
import { useStream } from '../client/use-stream.ts';
import { useObject } from '../client/use-watch.ts';
import { Choice, Menu } from '../components/controls.tsx';
import { EventsCard } from '../components/events.tsx';
import { HealthBadge, toneOfHealth } from '../components/health.tsx';
import { Age, Bar, chipsOf, NodeLink, Notice, nowMs, Status } from '../components/indicators.tsx';
import { Card, Facts, Page } from '../components/layout.tsx';
import { accumulateText, Output } from '../components/output.tsx';
import { Await, asSentence } from '../components/states.tsx';
import { Table } from '../components/table.tsx';
import { countOf } from '../format.ts';
import { pageOf } from '../location.ts';

const TAIL_LINES = 1_000;
const RUNS = ['Current', 'Previous'] as const;

/** The port at the address that the page shows, and where it is published besides. */
function describePort({ podPort, hostPort, hostIp }: ContainerPort): string {
  const published = hostIp ? `${hostIp}:${hostPort}` : String(hostPort);
  if (podPort === 0) return published;
  return hostPort === 0 ? String(podPort) : `${podPort} (host port ${published})`;
}

const containersOf = ({ spec }: Pod): Container[] => [...(spec?.containers ?? []), ...(spec?.initContainers ?? [])];

function statusIn({ status }: Pod, container: string): ContainerStatus | undefined {
  return [...(status?.containerStatuses ?? []), ...(status?.initContainerStatuses ?? [])].find(
    ({ name }) => name === container,
  );
}

function Why({ pod }: { pod: Pod }) {
  const { namespace, name } = metaOf(pod);
  return (
    <Card title="Why it has no node">
      <Await for={usePoll(ClusterService.method.why, { namespace, name })}>
        {({ message, nodes, reasons, nearest, advice }) => (
          <div class="why">
            {reasons.length === 0 && <p>{asSentence(message)}</p>}
            {advice && (
              <Notice tone="busy">
                <strong>Smallest change:</strong> {advice}
              </Notice>
            )}
            {reasons.length > 0 && (
              <div>
                <h3>Of {countOf(nodes, 'node')}</h3>
                {reasons.map(({ nodes: count, summary }) => (
                  <p key={summary} class="gauge">
                    <Bar label={countOf(count, 'node')} total={nodes} parts={{ warn: count }} />
                    {count} {summary}
                  </p>
                ))}
              </div>
            )}
            {nearest.length > 0 && (
              <div>
                <h3>Nearest misses</h3>
                {nearest.map((miss) => (
                  <p key={miss.node}>{miss.message}</p>
                ))}
              </div>
            )}
          </div>
        )}
      </Await>
    </Card>
  );
}

function Logs({ pod }: { pod: Pod }) {
  const { namespace, name, uid } = metaOf(pod);
  const names = containersOf(pod).map((each) => each.name);
  const [container, setContainer] = useState(names[0] ?? '');
  const [run, setRun] = useState<(typeof RUNS)[number]>('Current');
  const [attempt, setAttempt] = useState(0);
  const { restartCount = 0, state } = statusIn(pod, container) ?? {};
  const previous = run === 'Previous' && restartCount > 0;
  const request = { namespace, name, container, previous, follow: !previous, tailLines: TAIL_LINES };
  const output = useStream(PodService.method.logs, request, {
    accumulate: () => accumulateText(({ data }) => data),
    isRetried: false,
    run: [uid, restartCount, state?.running?.startedAt, attempt],
  });
  const tools = (
    <>
      {output.error && (
        <button type="button" onClick={() => setAttempt(attempt + 1)}>
          Try again
        </button>
      )}
      {restartCount > 0 && <Choice label="Run" options={RUNS} value={run} onChange={setRun} />}
      {names.length > 1 && <Menu label="Container" options={names} value={container} onChange={setContainer} />}
    </>
  );
  return (
    <Card title="Logs" tools={tools}>
      <Output label={`Output of ${container}`} of={output} />
    </Card>
  );
}

function Containers({ pod }: { pod: Pod }) {
  function stateOf({ name }: Container) {
    if (podHealth(pod, Date.now()).state === 'unknown') return <Status word="Unknown" tone="warn" />;
    const { running, waiting, terminated } = statusIn(pod, name)?.state ?? {};
    if (terminated === undefined) return <Status word={running ? 'Running' : waiting?.reason || 'Waiting'} />;
    return (
      <>
        <Status word={terminated.reason || 'Error'} />
        {terminated.exitCode !== undefined && <small>exit code {terminated.exitCode}</small>}
      </>
    );
  }
  return (
    <Card title="Containers">
      <Table
        rows={containersOf(pod)}
        keyOf={({ name }) => name}
        columns={{
          Name: ({ name }) => name,
          State: stateOf,
          Runs: ({ image, command, args }) => <code class="prose">{image || [...command, ...args].join(' ')}</code>,
          Requests: ({ resources }) => chipsOf({ ...resources?.limits, ...resources?.requests }),
          Ports: ({ name }) => statusIn(pod, name)?.ports.map(describePort).join(', '),
        }}
      />
    </Card>
  );
}

function Badge({ pod }: { pod: Pod }) {
  return <HealthBadge of={podHealth(pod, nowMs.use())} />;
}

function HealthReason({ pod }: { pod: Pod }) {
  const health = podHealth(pod, nowMs.use());
  return health.why ? <Notice tone={toneOfHealth(health)}>{asSentence(health.why)}</Notice> : null;
}

function Details({ pod }: { pod: Pod }) {
  const { namespace, labels, creationTimestamp } = metaOf(pod);
  const node = pod.spec?.nodeName;
  const owner = controllerOf(metaOf(pod));
  return (
    <>
      {!node && <Why pod={pod} />}
      {node && <HealthReason pod={pod} />}
      <Facts
        of={{
          Node: node && <NodeLink name={node} />,
          Owner: owner && <a href={pageOf(owner.kind, { namespace, name: owner.name })}>{owner.name}</a>,
          Ready: readyCount(pod),
          Restarts: restartsOf(pod),
          Address: pod.status?.onPodNetwork ? pod.status.podIp : pod.status?.hostIp,
          Created: <Age of={creationTimestamp} suffix=" ago" />,
          Labels: chipsOf(labels),
        }}
      />
      {node && <Logs pod={pod} />}
      <Containers pod={pod} />
      <EventsCard about={pod} />
    </>
  );
}

export function PodPage({ namespace, name }: { namespace: string; name: string }) {
  const pod = useObject(kinds.Pod, name, namespace);
  return (
    <Page title={name} trail={['Pods', namespace]} status={pod.value && <Badge pod={pod.value} />}>
      <Await for={pod}>{(found) => <Details pod={found} />}</Await>
    </Page>
  );
}
