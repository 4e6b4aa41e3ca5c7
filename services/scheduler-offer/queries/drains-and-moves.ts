import type { MessageInitShape } from '@bufbuild/protobuf';
import type {
  FindNodeRequest,
  FindNodeResponseSchema,
  ForecastDrainRequest,
  ForecastDrainResponseSchema,
} from '../../../gen/berth/internal/v1/forecast_pb.ts';
import type { Assignment } from '../../../libs/decisions/placement/assignment/assign.ts';
import { fitCopies, missingCopies } from '../../../libs/decisions/placement/disks/copies.ts';
import type { DiskLedger } from '../../../libs/decisions/placement/disks/ledger.ts';
import { type PlacementPod, prioritiesFrom } from '../../../libs/decisions/placement/pod.ts';
import { previewDrain } from '../../../libs/decisions/placement/preview/drain.ts';
import { fromManifest } from '../../../libs/decisions/placement/preview/preview.ts';
import { firstNodeFor, whileRelocated } from '../../../libs/decisions/placement/preview/relocation.ts';
import type { ClusterScheduler } from '../scheduling/cluster-scheduler.ts';
import { inSlices } from './forecast.ts';

/** Leaves out pods that have gone since the caller saw them. */
function readPods(keys: readonly string[], { caches, sync }: ClusterScheduler): PlacementPod[] {
  return keys.flatMap((key) => caches.pods.pods.get(key) ?? []).map(sync.describe);
}

function readRelocations(given: FindNodeRequest['relocations'], scheduling: ClusterScheduler): Assignment[] {
  return given.flatMap(({ pod: key, node }) => readPods([key], scheduling).map((pod) => ({ pod, node })));
}

/** Why copies of the volumes would not fit beside the binds in flight to the node, which only the scheduler knows. */
function diskShortageOn(node: string, volumes: readonly string[], ledger: DiskLedger): string | undefined {
  if ([...ledger.reservationsOn(node)].length === 0) return undefined;
  const fit = fitCopies(missingCopies(volumes, node, ledger.storageIndex), ledger.spaceOn(node));
  return typeof fit === 'string' ? fit : undefined;
}

/** Works on the scheduler's live state. It is synchronous and undoes its changes, so it needs no copy. */
export function findNode(
  request: FindNodeRequest,
  scheduling: ClusterScheduler,
): MessageInitShape<typeof FindNodeResponseSchema> {
  const { state } = scheduling.scheduler;
  const priorities = prioritiesFrom(scheduling.caches.priorityClasses.items.values());
  const absent = request.absentPods.map((pod) => fromManifest(pod, priorities));
  const pods = [...readPods(request.pods, scheduling), ...absent];
  const relocations = readRelocations(request.relocations, scheduling);
  const shortages = request.nodes.map((node) => diskShortageOn(node, request.volumes, state.disks));
  const nodes = request.nodes.filter((_, index) => shortages[index] === undefined);
  const found = whileRelocated(state, relocations, () => firstNodeFor(state, pods, nodes));
  return 'node' in found ? found : { objections: [...found.objections, ...shortages.flatMap((each) => each ?? [])] };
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
