import { create } from '@bufbuild/protobuf';
import type { ResourceName } from '../../../gen/berth/v1/resource_service_pb.ts';
import { type Revision, RevisionSchema, WorkloadService } from '../../../gen/berth/v1/workload_service_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { DEFAULT_NAMESPACE, requireKind } from '../../../libs/model/resources/kinds.ts';
import { controllerOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { countOf } from '../../../libs/model/workloads/replica.ts';
import { changeCauseOf, hashOfTemplate, specTemplateOf } from '../../../libs/model/workloads/template.ts';
import { rollingKinds } from '../../../libs/model/workloads/workload.ts';
import type { Authenticate, RpcServer } from '../../../libs/transport/rpc/server.ts';
import { createTermSlot, type TermSlot } from '../../../libs/transport/service/service.ts';
import type { ControllerContext } from '../context.ts';
import type { Disruptions } from '../disruption/disruptions.ts';
import type { DrainNode } from '../drain/drain.ts';

interface WorkloadCalls {
  readonly context: ControllerContext;
  readonly disruptions: Disruptions;
  readonly drain: DrainNode;
}

async function listRevisions({ pods, store }: ControllerContext, name: ResourceName | undefined): Promise<Revision[]> {
  const kind = requireKind(name?.kind ?? '');
  if (!rollingKinds.includes(kind)) throw new BerthError('InvalidArgument', `a ${kind.name} has no revisions`);
  const key = `${name?.namespace || DEFAULT_NAMESPACE}/${name?.name}`;
  const [workload] = await Promise.all([store.getObject(kind, key), pods.catchUp()]);
  if (workload === undefined) throw new BerthError('NotFound', `${kind.name} ${key} does not exist`);
  const { uid } = metaOf(workload);
  return [...pods.templates.values()]
    .filter(({ stored }) => controllerOf(metaOf(stored))?.uid === uid)
    .map(({ key, stored }) =>
      create(RevisionSchema, {
        number: stored.revision,
        hash: hashOfTemplate(key),
        template: specTemplateOf(stored),
        changeCause: changeCauseOf(stored),
        creationTimestamp: metaOf(stored).creationTimestamp,
        pods: countOf(pods.ownedBy(uid).values(), (pod) => pod.stored.template === metaOf(stored).name),
      }),
    )
    .sort((left, right) => left.number - right.number);
}

/** Serves WorkloadService to api and the other services, from what each term puts in the slot. */
export function serveWorkloads(server: RpcServer, authenticate: Authenticate<void>): TermSlot<WorkloadCalls> {
  const leader = createTermSlot<WorkloadCalls>('controller');
  server.add(WorkloadService, authenticate, {
    listRevisions: async ({ name }) => ({ revisions: await listRevisions(leader.get().context, name) }),
    async evict(request) {
      await leader.get().disruptions.evict(request);
      return {};
    },
    drain: (request) => leader.get().drain(request),
  });
  return leader;
}
