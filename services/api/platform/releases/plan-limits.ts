import { create } from '@bufbuild/protobuf';
import type { App } from '../../../../gen/berth/v1/app_pb.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { imageRefusal } from '../../../../libs/decisions/admission/tenant-limits.ts';
import { checkQuota } from '../../../../libs/decisions/kinds/check-quota.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../../libs/model/tenants/namespaces.ts';
import { computePlan } from '../../../../libs/model/tenants/plans.ts';
import type { Api } from '../../context.ts';

// A tenant's limits, for the pods of an app that do not pass through admission because no apply creates them.

/** Undefined unless the app is a tenant's. */
async function tenancyOf({ store, caches }: Pick<Api, 'store' | 'caches'>, app: App) {
  const namespace = await store.getObject(kinds.Namespace, metaOf(app).namespace);
  return namespace && ownerOf(namespace) ? { namespace, plans: (await caches.informer(kinds.Plan)).items } : undefined;
}

export async function checkImageAllowed(api: Pick<Api, 'store' | 'caches'>, app: App, image: string): Promise<void> {
  const tenancy = await tenancyOf(api, app);
  const refusal = tenancy && imageRefusal(computePlan(tenancy.plans, tenancy.namespace).plan, image);
  if (refusal) throw new BerthError('InvalidArgument', refusal);
}

export async function checkQuotaForOneOff(api: Api, app: App): Promise<void> {
  const tenancy = await tenancyOf(api, app);
  if (tenancy === undefined) return;
  const containers = [{ resources: app.status?.allocation?.resources }];
  const equivalentJob = create(kinds.Job.schema, { spec: { template: { spec: { containers } } } });
  const [refusal] = (await checkQuota(api.store, tenancy, [equivalentJob])).refusals;
  if (refusal) throw new BerthError('ResourceExhausted', `a one-off command ${refusal.message}`);
}
