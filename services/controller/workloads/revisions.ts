import { create } from '@bufbuild/protobuf';
import type { ResourceName } from '../../../gen/berth/v1/resource_service_pb.ts';
import { type Revision, RevisionSchema } from '../../../gen/berth/v1/workload_service_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { DEFAULT_NAMESPACE, requireKind } from '../../../libs/model/resources/kinds.ts';
import { controllerOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { countOf } from '../../../libs/model/workloads/replica.ts';
import { changeCauseOf, hashOfTemplate, specTemplateOf } from '../../../libs/model/workloads/template.ts';
import { rollingKinds } from '../../../libs/model/workloads/workload.ts';
import type { ControllerContext } from '../context.ts';

export async function listRevisions(
  { pods, store }: ControllerContext,
  name: ResourceName | undefined,
): Promise<Revision[]> {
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
