import type { MessageInitShape } from '@bufbuild/protobuf';
import type { ChooseDestinationsRequest, VolumeGroup } from '../../../gen/berth/internal/v1/disks_pb.ts';
import type { DestinationSchema, ForecastService } from '../../../gen/berth/internal/v1/forecast_pb.ts';
import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import type { PersistentVolume } from '../../../gen/berth/v1/volume_pb.ts';
import { getOrAdd } from '../../../libs/basics/collections/maps.ts';
import { explainNoReplication } from '../../../libs/decisions/placement/disks/explain-misfit.ts';
import type { DiskLedger } from '../../../libs/decisions/placement/disks/ledger.ts';
import { fitMove } from '../../../libs/decisions/placement/disks/move-needs.ts';
import { movesByReplica } from '../../../libs/decisions/placement/disks/replicas.ts';
import { type DiskReservation, reservationsFor } from '../../../libs/decisions/placement/disks/reservations.ts';
import { freeIn, spaceOn } from '../../../libs/decisions/placement/disks/space.ts';
import { findCondition, metaOf } from '../../../libs/model/resources/metadata.ts';
import { isSimulated } from '../../../libs/model/resources/simulated.ts';
import { copyOn } from '../../../libs/model/volumes/copies.ts';
import type { Client } from '../../../libs/transport/rpc/client.ts';

const REASONS_SHOWN = 3;

type Destination = MessageInitShape<typeof DestinationSchema>;

interface Dependencies {
  readonly ledger: DiskLedger;
  readonly nodes: ReadonlyMap<string, Node>;
  /** Asks the scheduler, which knows what else runs on each node and which binds are in flight. */
  readonly findNode: Client<typeof ForecastService>['findNode'];
}

/** What moves under way, and earlier groups of the request, will take at their destinations. */
interface PlannedCharges {
  readonly disks: Map<string, DiskReservation[]>;
  readonly relocations: { pod: string; node: string }[];
}

interface Candidate {
  readonly node: string;
  readonly reservations: readonly DiskReservation[];
  /** How much of the group it has already, as replicas. */
  readonly headStart: number;
  readonly freeBytes: number;
}

const isReady = ({ status }: Node): boolean => findCondition(status?.conditions, 'Ready')?.status === 'True';
const isTainted = (node: Node | undefined): boolean => (node?.spec?.taints.length ?? 0) > 0;

const TOO_OLD = 'has an agent that is too old to move volumes; upgrade it';
const isTooOld = (node: string, { storageIndex }: DiskLedger): boolean =>
  storageIndex.inventories.get(node)?.transfers === false;

function whyClosed(node: Node, ledger: DiskLedger): string | undefined {
  if (isSimulated(metaOf(node).labels)) return 'is simulated';
  if (!isReady(node)) return 'is not ready';
  if (isTooOld(metaOf(node).name, ledger)) return TOO_OLD;
  return node.spec?.unschedulable ? 'is cordoned' : undefined;
}

function volumesOf({ volumes }: VolumeGroup, { storageIndex }: DiskLedger): PersistentVolume[] {
  return volumes.flatMap((name) => storageIndex.volumes.get(name) ?? []);
}

function describeSilence(group: VolumeGroup, ledger: DiskLedger): string {
  const hasWholeReplica = volumesOf(group, ledger).some(({ status }) => status?.replicas.some(({ time }) => time));
  return hasWholeReplica
    ? `${group.source} is silent, and a move needs it; "berth volume failover" promotes a replica without it`
    : `${group.source} is silent, and it has the only copy`;
}

/** A replica that is current is worth more than one that is behind or being built. A node whose replica fails comes last. */
function headStartOf(node: string, { spec, status }: PersistentVolume): number {
  const state = status?.replicas.find((replica) => replica.node === node)?.state;
  if (!copyOn(spec, node, 'Replica')) return 0;
  return state === 'Failed' ? -1 : 1 + Number(state === 'Current');
}

function whyStuck(group: VolumeGroup, { nodes, ledger }: Dependencies): string | undefined {
  const { source, destination } = group;
  if (destination === source) return `it is already on ${source}`;
  if (destination && !nodes.has(destination)) return `there is no node ${destination}`;
  const node = nodes.get(source);
  if (!node || !isReady(node)) return describeSilence(group, ledger);
  if (isSimulated(metaOf(node).labels)) return `${source} is simulated, and holds no data`;
  return isTooOld(source, ledger) ? `${source} ${TOO_OLD}` : undefined;
}

/** Fits the volumes that have no copy on the node yet, or says why they do not fit. */
function fitOn(node: string, group: VolumeGroup, ledger: DiskLedger, charges: PlannedCharges): Candidate | string {
  const { storageIndex } = ledger;
  const charged = charges.disks.get(node);
  const space = charged ? spaceOn(node, storageIndex, [...ledger.reservedOn(node), ...charged]) : ledger.spaceOn(node);
  const volumes = volumesOf(group, ledger);
  if (!space.agent?.replicates && volumes.some(movesByReplica)) return `${node} ${explainNoReplication(space).detail}`;
  const choices = fitMove(group.volumes, space, storageIndex);
  if (typeof choices === 'string') return choices;
  const pools = space.pools.filter(({ type }) => volumes.some(({ spec }) => spec?.allocation?.type === type));
  const freeBytes = pools.reduce((sum, pool) => sum + freeIn(pool), 0);
  const headStart = volumes.reduce((sum, volume) => sum + headStartOf(node, volume), 0);
  return { node, reservations: reservationsFor(node, choices), headStart, freeBytes };
}

function charge(group: VolumeGroup, node: string, ledger: DiskLedger, charges: PlannedCharges): void {
  const fit = fitOn(node, group, ledger, charges);
  if (typeof fit !== 'string') getOrAdd(charges.disks, node, () => []).push(...fit.reservations);
  charges.relocations.push(...group.pods.map((pod) => ({ pod, node })));
}

async function choose(group: VolumeGroup, dependencies: Dependencies, charges: PlannedCharges): Promise<Destination> {
  const { ledger, nodes, findNode } = dependencies;
  const stuck = whyStuck(group, dependencies);
  if (stuck) return { blocker: stuck };
  const { source, destination, volumes, pods, absentPods } = group;
  const results = [...nodes]
    .filter(([name]) => (destination ? name === destination : name !== source))
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([name, node]) => {
      const closed = whyClosed(node, ledger);
      return closed ? `${name} ${closed}` : fitOn(name, group, ledger, charges);
    });
  // Untainted nodes come before the others, because a volume that has no pod yet may get one without tolerations.
  const taintOf = ({ node }: Candidate): number => Number(isTainted(nodes.get(node)));
  const ranked = results
    .filter((each) => typeof each !== 'string')
    .sort((a, b) => b.headStart - a.headStart || taintOf(a) - taintOf(b) || b.freeBytes - a.freeBytes)
    .map(({ node }) => node);
  const { relocations } = charges;
  const { node, objections } = await findNode({ volumes, pods, absentPods, nodes: ranked, relocations });
  if (node) return { node };
  const shown = [...objections, ...results.filter((each) => typeof each === 'string')].slice(0, REASONS_SHOWN);
  const more = results.length > shown.length ? [`and ${results.length - shown.length} more`] : [];
  const reasons = [...shown, ...more].join('; ') || 'there is no other';
  return { blocker: destination ? reasons : `no other node can take it: ${reasons}` };
}

/** For each group, a node that fits its volumes and could run its pods: one with its replicas, or else the emptiest. */
export async function chooseDestinations(
  { groups, underWay }: ChooseDestinationsRequest,
  dependencies: Dependencies,
): Promise<Destination[]> {
  const charges: PlannedCharges = { disks: new Map(), relocations: [] };
  for (const group of underWay) charge(group, group.destination, dependencies.ledger, charges);
  const destinations: Destination[] = [];
  for (const group of groups) {
    const destination = await choose(group, dependencies, charges);
    if (destination.node) charge(group, destination.node, dependencies.ledger, charges);
    destinations.push(destination);
  }
  return destinations;
}
