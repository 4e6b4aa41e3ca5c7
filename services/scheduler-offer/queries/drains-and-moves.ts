import type { MessageInitShape } from '@bufbuild/protobuf';
import type {
  DestinationSchema,
  FindNodeRequest,
  FindNodeResponseSchema,
  FindReplicaNodeRequest,
  ForecastDrainRequest,
  ForecastDrainResponseSchema,
} from '../../../gen/berth/internal/v1/forecast_pb.ts';
import type { Assignment } from '../../../libs/decisions/placement/assignment/assign.ts';
import type { DiskLedger } from '../../../libs/decisions/placement/disks/ledger.ts';
import { fitMove } from '../../../libs/decisions/placement/disks/move-needs.ts';
import { type PlacementPod, prioritiesFrom } from '../../../libs/decisions/placement/pod.ts';
import { previewDrain } from '../../../libs/decisions/placement/preview/drain.ts';
import { fromManifest } from '../../../libs/decisions/placement/preview/preview.ts';
import { firstNodeFor, whileRelocated } from '../../../libs/decisions/placement/preview/relocation.ts';
import { chooseGroupReplica } from '../../../libs/decisions/placement/replicas/group-replica.ts';
import type { ClusterScheduler } from '../scheduling/cluster-scheduler.ts';
import { inSlices } from './forecast.ts';

/** Leaves out pods that have gone since the caller saw them. */
function readPods(keys: readonly string[], { caches, sync }: ClusterScheduler): PlacementPod[] {
  return keys.flatMap((key) => caches.pods.pods.get(key) ?? []).map(sync.describe);
}

function podsOfGroup(
  group: Pick<FindNodeRequest, 'pods' | 'absentPods'>,
  scheduling: ClusterScheduler,
): PlacementPod[] {
  const priorities = prioritiesFrom(scheduling.caches.priorityClasses.items.values());
  return [...readPods(group.pods, scheduling), ...group.absentPods.map((pod) => fromManifest(pod, priorities))];
}

function readRelocations(given: FindNodeRequest['relocations'], scheduling: ClusterScheduler): Assignment[] {
  return given.flatMap(({ pod: key, node }) => readPods([key], scheduling).map((pod) => ({ pod, node })));
}

/** Why copies of the volumes would not fit beside the binds in flight to the node, which only the scheduler knows. */
function diskShortageOn(node: string, volumes: readonly string[], ledger: DiskLedger): string | undefined {
  if (ledger.reservedOn(node).length === 0) return undefined;
  const fit = fitMove(volumes, ledger.spaceOn(node), ledger.storageIndex);
  return typeof fit === 'string' ? fit : undefined;
}

/** Works on the scheduler's live state. It is synchronous and undoes its changes, so it needs no copy. */
export function findNode(
  request: FindNodeRequest,
  scheduling: ClusterScheduler,
): MessageInitShape<typeof FindNodeResponseSchema> {
  const { state } = scheduling.scheduler;
  const pods = podsOfGroup(request, scheduling);
  const relocations = readRelocations(request.relocations, scheduling);
  const shortages = request.nodes.map((node) => diskShortageOn(node, request.volumes, state.disks));
  const nodes = request.nodes.filter((_, index) => shortages[index] === undefined);
  const found = whileRelocated(state, relocations, () => firstNodeFor(state, pods, nodes));
  return 'node' in found ? found : { objections: [...found.objections, ...shortages.flatMap((each) => each ?? [])] };
}

export function findReplicaNode(
  request: FindReplicaNodeRequest,
  scheduling: ClusterScheduler,
): MessageInitShape<typeof DestinationSchema> {
  const { state } = scheduling.scheduler;
  const { source: primary, leaving } = request;
  const stored = state.disks.storageIndex.volumes;
  const gone = request.volumes.find((name) => !stored.has(name));
  if (gone !== undefined) return { blocker: `there is no volume ${gone}` };
  const volumes = request.volumes.flatMap((name) => stored.get(name) ?? []);
  return chooseGroupReplica(state, { volumes, pods: podsOfGroup(request, scheduling), primary, leaving });
}

export async function forecastDrain(
  { node, pods, relocations }: ForecastDrainRequest,
  scheduling: ClusterScheduler,
  signal: AbortSignal,
): Promise<MessageInitShape<typeof ForecastDrainResponseSchema>> {
  const work = previewDrain({
    scheduler: scheduling.scheduler.clone(),
    node,
    leaving: readPods(pods, scheduling),
    relocations: readRelocations(relocations, scheduling),
  });
  return { destinations: await inSlices(work, signal) };
}
