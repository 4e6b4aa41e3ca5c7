import { ClusterService } from '../../gen/berth/v1/cluster_service_pb.ts';
import type { VolumeMove } from '../../gen/berth/v1/volume_move_pb.ts';
import { runHealth } from '../../libs/model/health/run-health.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { describeBytes } from '../../libs/model/resources/quantity.ts';
import { DRAIN_ANNOTATION, hasSwitched, isMoveOver } from '../../libs/model/volumes/moves.ts';
import { usePoll } from '../client/use-poll.ts';
import { joined, useWatch } from '../client/use-watch.ts';
import { HealthBadge } from '../components/health.tsx';
import { Bar, NodeLink, Status } from '../components/indicators.tsx';
import { Card, Page } from '../components/layout.tsx';
import { ageOf, uidOf } from '../components/list-page.tsx';
import { Await, Empty } from '../components/states.tsx';
import { Table, TableCard } from '../components/table.tsx';
import { claimOf } from '../fleet/disks.tsx';
import { compareNames, countOf, groupBy, newestFirst, sumOf } from '../format.ts';

const sentBy = ({ status }: VolumeMove): number => Number(status?.sentBytes ?? 0);

function progressOf(move: VolumeMove) {
  const { checkedBytes = 0n, totalBytes = 0n, passes = 0, message, failure } = move.status ?? {};
  const [done, total] = [Number(checkedBytes), Number(totalBytes)];
  const copying = total > 0 ? `pass ${passes + 1}: ${describeBytes(done)} of ${describeBytes(total)}` : '';
  const words = failure || message || (hasSwitched(move) ? 'copied and verified' : isMoveOver(move) ? '' : copying);
  const filled = hasSwitched(move) ? { total: 1, parts: { good: 1 } } : { total, parts: { busy: done } };
  return (
    <span class="gauge">
      <Bar label={words} {...filled} />
      <span class="prose">{words}</span>
    </span>
  );
}

interface Drain {
  /** Empty for the moves that no drain started. */
  readonly node: string;
  readonly isCordoned: boolean;
  readonly pods: number | undefined;
  readonly moves: readonly VolumeMove[];
}

function DrainCard({ node, isCordoned, pods, moves, claims }: Drain & { claims: ReadonlyMap<string, string> }) {
  const moved = moves.filter(hasSwitched).length;
  const summary = [
    isCordoned && pods !== undefined && `${countOf(pods, 'pod')} on it`,
    `${moved} of ${countOf(moves.length, 'move')} done`,
    `${describeBytes(sumOf(moves, sentBy))} sent`,
  ];
  const word = !moves.every(isMoveOver) ? 'Draining' : 'Cordoned';
  const tools = (
    <>
      <small>{summary.filter(Boolean).join(' · ')}</small>
      {isCordoned && <Status word={word} />}
    </>
  );
  function volumesOf({ spec, status }: VolumeMove): string {
    const names = status?.volumes.length ? status.volumes.map(({ name }) => name) : [spec?.volumeName ?? ''];
    return names.map((name) => claims.get(name) ?? name).join(', ');
  }
  return (
    <Card title={node ? <NodeLink name={node} /> : 'Other moves'} tools={tools}>
      <Table
        rows={moves}
        keyOf={uidOf}
        columns={{
          Volume: volumesOf,
          From: !node && (({ status }) => <NodeLink name={status?.source} />),
          To: ({ status }) => <NodeLink name={status?.destination} />,
          Status: (move) => <HealthBadge of={runHealth(move)} />,
          Progress: progressOf,
          Sent: (move) => describeBytes(sentBy(move)),
          Pause: ({ status }) => (status?.pauseMilliseconds ? `${(status.pauseMilliseconds / 1000).toFixed(1)}s` : ''),
          Age: ageOf,
        }}
      />
    </Card>
  );
}

function CordonedCard({ nodes, podsOn }: { nodes: readonly string[]; podsOn: ReadonlyMap<string, number> }) {
  return (
    <TableCard
      title="Cordoned, with no volume moving"
      rows={nodes}
      keyOf={(node) => node}
      columns={{ Node: (node) => <NodeLink name={node} />, 'Pods on it': (node) => podsOn.get(node) ?? 'Unknown' }}
    />
  );
}

export function DrainsPage() {
  const nodes = useWatch(kinds.Node);
  const moves = useWatch(kinds.VolumeMove);
  const volumes = useWatch(kinds.PersistentVolume);
  const offers = usePoll(ClusterService.method.listOffers, {}).value?.offers;

  const podsOn = new Map(offers?.map(({ node, pods }) => [node, pods]));
  const claims = new Map(volumes.value?.map((volume) => [metaOf(volume).name, claimOf(volume)]));
  const cordoned = new Set(nodes.value?.filter(({ spec }) => spec?.unschedulable).map((node) => metaOf(node).name));
  const movesOff = groupBy(
    moves.value?.toSorted(newestFirst) ?? [],
    (move) => metaOf(move).annotations[DRAIN_ANNOTATION] ?? '',
  );
  const drains = [...movesOff]
    .map(([node, off]): Drain => ({ node, isCordoned: cordoned.has(node), pods: podsOn.get(node), moves: off }))
    .sort((a, b) => Number(b.isCordoned) - Number(a.isCordoned));
  const withoutMoves = [...cordoned].filter((node) => !movesOff.has(node)).sort(compareNames);

  return (
    <Page title="Drains">
      <Await for={joined<unknown>([nodes, moves])}>
        {() => (
          <>
            {drains.map((drain) => (
              <DrainCard key={drain.node} {...drain} claims={claims} />
            ))}
            {withoutMoves.length > 0 && <CordonedCard nodes={withoutMoves} podsOn={podsOn} />}
            {drains.length + withoutMoves.length === 0 && (
              <div class="card">
                <Empty title="No node is being drained" command="berth node drain NODE --plan">
                  A drain moves a node's pods and their volumes away. To see what one would do:
                </Empty>
              </div>
            )}
          </>
        )}
      </Await>
    </Page>
  );
}
