import type { MessageInitShape } from '@bufbuild/protobuf';
import type {
  FindNodeRequest,
  FindNodeResponseSchema,
  ForecastDrainRequest,
  ForecastDrainResponseSchema,
} from '../../../gen/berth/internal/v1/forecast_pb.ts';
import { type PlacementPod, prioritiesFrom } from '../../../libs/decisions/placement/pod.ts';
import { previewDrain } from '../../../libs/decisions/placement/preview/drain.ts';
import { fromManifest } from '../../../libs/decisions/placement/preview/preview.ts';
import { firstNodeFor, type Relocation, whileRelocated } from '../../../libs/decisions/placement/preview/relocation.ts';
import type { Leadership } from '../scheduling/cluster-scheduler.ts';
import { inSlices } from './forecast.ts';

/** Without those that have gone since the caller saw them. */
function readPods(keys: readonly string[], { sources, intake }: Leadership): PlacementPod[] {
  return keys.flatMap((key) => sources.pods.pods.get(key) ?? []).map(intake.describe);
}

function readRelocations(given: FindNodeRequest['relocations'], leadership: Leadership): Relocation[] {
  return given.flatMap(({ pod: key, node }) => readPods([key], leadership).map((pod) => ({ pod, node })));
}

/** Answers from the scheduler's own fleet, within one turn of the event loop, so that it needs no copy. */
export function findNode(
  request: FindNodeRequest,
  leadership: Leadership,
): MessageInitShape<typeof FindNodeResponseSchema> {
  const { state } = leadership.scheduler;
  const priorities = prioritiesFrom(leadership.sources.priorityClasses.items.values());
  const absent = request.absentPods.map((pod) => fromManifest(pod, priorities));
  const pods = [...readPods(request.pods, leadership), ...absent];
  const relocations = readRelocations(request.relocations, leadership);
  return whileRelocated(state, relocations, () => firstNodeFor(state, pods, request.nodes));
}

export async function forecastDrain(
  { node, pods, relocations }: ForecastDrainRequest,
  leadership: Leadership,
  signal: AbortSignal,
): Promise<MessageInitShape<typeof ForecastDrainResponseSchema>> {
  const steps = previewDrain({
    scheduler: leadership.scheduler.clone(),
    node,
    leaving: readPods(pods, leadership),
    relocations: readRelocations(relocations, leadership),
  });
  return { destinations: await inSlices(steps, signal) };
}
