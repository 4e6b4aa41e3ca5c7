import { createHash } from 'node:crypto';
import type { MessageInitShape } from '@bufbuild/protobuf';
import { ForecastService } from '../../../gen/berth/internal/v1/forecast_pb.ts';
import {
  ClusterService,
  type Forecast,
  type PlanRequest,
  type PlanResponseSchema,
} from '../../../gen/berth/v1/cluster_service_pb.ts';
import type { Draft } from '../../../libs/decisions/kinds/requests.ts';
import { isRefused } from '../../../libs/decisions/kinds/requests.ts';
import { type AnyObject, type Kind, kinds, unwrap, wrap } from '../../../libs/model/resources/kinds.ts';
import { metaOf, splitKey, statusOf, timestamp } from '../../../libs/model/resources/metadata.ts';
import { isWorkload } from '../../../libs/model/workloads/workload.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import type { CallContext } from '../../../libs/transport/rpc/server.ts';
import { access, attachedClusterAccess } from '../auth/access.ts';
import type { Caller } from '../auth/credentials.ts';
import type { Needs } from '../auth/guard.ts';
import type { Api } from '../context.ts';
import { requireReachable } from '../resources/reads/attached.ts';
import { appliedFields, fieldChanges } from '../resources/writes/field-changes.ts';
import { apply } from '../resources/writes/verbs.ts';
import { problemsOf } from '../resources/writes/write.ts';

const SCHEDULER = 'scheduler-offer';
const FORECAST_TIMEOUT_MS = 110_000;
/** The scheduler gets only workloads and these kinds, so no Secret is sent to it. */
const PLACEMENT_KINDS: readonly Kind[] = [
  kinds.Pod,
  kinds.Node,
  kinds.Namespace,
  kinds.PriorityClass,
  kinds.PodDisruptionBudget,
  kinds.Network,
  kinds.NetworkPolicy,
  kinds.StorageClass,
  kinds.PersistentVolumeClaim,
];

function asStored({ object, existing }: Draft): AnyObject & { status: unknown } {
  // Of several default classes, the newest counts.
  const metadata = { ...metaOf(object), creationTimestamp: existing?.metadata?.creationTimestamp ?? timestamp() };
  return { ...object, metadata, status: statusOf(existing) };
}

/** Covers only what a plan promises. A new status, or a change elsewhere that moves no pod, does not alter it. */
function fingerprintOf(items: readonly Draft[], forecast: Forecast | undefined): string {
  const hash = createHash('sha256');
  for (const { kind, key, existing } of items) {
    hash.update(JSON.stringify([kind.name, key, existing && [metaOf(existing).uid, [...appliedFields(existing)]]]));
  }
  const { placed = [], stopped = [], pending = [] } = forecast ?? {};
  const moves = [placed, stopped].map((pods) => pods.map(({ pod, node }) => [pod, node]));
  return hash.update(JSON.stringify([moves, pending.map(({ pods }) => pods)])).digest('hex');
}

async function planApply(
  api: Api,
  request: PlanRequest,
  { caller, signal }: CallContext<Caller>,
): Promise<MessageInitShape<typeof PlanResponseSchema>> {
  const items = await apply(api, caller, request.resources.map(unwrap), { dryRun: true });
  const problems = problemsOf(items);
  if (isRefused(items)) return { problems };

  const relevant = items.filter(({ kind, object }) => isWorkload(object) || PLACEMENT_KINDS.includes(kind));
  const { forecast } = await createClient(ForecastService, api.channelTo(SCHEDULER)).forecast(
    { resources: relevant.map(asStored).map(wrap) },
    { signal, timeoutMs: FORECAST_TIMEOUT_MS },
  );
  const changes = items.map(({ kind, key, object, existing, plan }) => ({
    name: { kind: kind.name, ...splitKey(key) },
    outcome: plan?.outcome,
    // A router port is picked again when the Service is really applied.
    fields: existing ? fieldChanges(existing, object).filter(({ field }) => !field.endsWith('].routerPort')) : [],
    resourceVersion: existing?.metadata?.resourceVersion,
  }));
  return { problems, changes, forecast, fingerprint: fingerprintOf(items, forecast) };
}

/** Forwards questions about placement to the scheduler's leader. */
export function serveCluster(api: Api): void {
  const scheduler = createClient(ClusterService, api.channelTo(SCHEDULER));
  const needs: Needs<typeof ClusterService> = {
    listOffers: ({ cluster }) => [access('list', 'offers'), ...attachedClusterAccess(cluster)],
    why: (pod) => [...attachedClusterAccess(pod.cluster), access('get', 'pods/placement', pod)],
    // As in a dry run, the resource core also demands the right to write each object.
    plan: access('create', 'forecasts'),
  };
  api.server.add(ClusterService, needs, {
    async listOffers(request, { signal }) {
      await requireReachable(api, request.cluster);
      return scheduler.listOffers(request, { signal });
    },
    async why(request, { signal }) {
      await requireReachable(api, request.cluster);
      return scheduler.why(request, { signal });
    },
    plan: (request, context) => planApply(api, request, context),
  });
}
