import { clone } from '@bufbuild/protobuf';
import type { Operation } from '../../../../gen/berth/internal/v1/storage_pb.ts';
import type { Namespace } from '../../../../gen/berth/v1/cluster_pb.ts';
import type { Service } from '../../../../gen/berth/v1/network_pb.ts';
import type { Pod } from '../../../../gen/berth/v1/pod_pb.ts';
import { ApplyOutcome } from '../../../../gen/berth/v1/resource_service_pb.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { admit } from '../../../../libs/decisions/kinds/admit.ts';
import { isOwnRecordUnchangedSince, MIRROR_ANNOTATION } from '../../../../libs/model/pods/pod-record.ts';
import type { FieldProblem } from '../../../../libs/model/resources/field.ts';
import { type AnyObject, kindOf, kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf, splitKey } from '../../../../libs/model/resources/metadata.ts';
import { createPortAllocator } from '../../../../libs/model/routes/service-ports.ts';
import { operationBytes, TRANSACTION_MAX_BYTES } from '../../../../libs/transport/store/operations.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import type { Caller } from '../../auth/credentials.ts';
import type { Api } from '../../context.ts';
import { describeLocated, type Found, type Located, locate, lookUp } from '../lookup.ts';
import { type Draft, openTenancy, type Tenancy } from '../tenancy/tenancy.ts';
import { type Change, planChange } from './plan.ts';
import { checkStorage } from './storage-checks.ts';

/** A ConfigMap's full megabyte, with room for its metadata. */
const OBJECT_MAX_BYTES = TRANSACTION_MAX_BYTES - 1024;

export interface Submitted {
  /** Its position in the request. */
  readonly index: number;
  readonly object: AnyObject;
}

export interface Reviewed extends Submitted, Draft {
  /** Missing when a problem refuses the object. */
  readonly change: Change | undefined;
}

export interface Review {
  readonly items: readonly Reviewed[];
  /** Set when the request has Services. */
  readonly portGuard: Operation | undefined;
  /** Those that its objects are in, as they were stored when it was judged. */
  readonly namespaces: Tenancy['stored'];
}

const refusal = (field: string, message: string): FieldProblem => ({ field, message, warning: false });

/** Why nothing may be created in the namespace, if nothing may. `declared` are the namespaces in the request. */
function whyClosed(name: string, stored: Namespace | undefined, declared: ReadonlySet<string>): string | undefined {
  if (stored?.metadata?.deletionTimestamp) return `namespace ${name} is being deleted`;
  return stored || declared.has(name) ? undefined : `there is no namespace ${name}; apply a Namespace of that name`;
}

function checkPrecondition(object: AnyObject, located: Located, found: Found | undefined): void {
  const { resourceVersion, uid } = metaOf(object);
  const stored = found && metaOf(found.object);
  if (resourceVersion === '') return;
  if (stored === undefined) {
    // A saved manifest asks for the object back. A copy with its uid is a change to that one object, which came too late.
    if (uid === '') return;
    throw new BerthError('Aborted', `${describeLocated(located)} no longer exists`);
  }
  const isUnchanged = found?.pod
    ? isOwnRecordUnchangedSince(found.pod, resourceVersion)
    : stored.resourceVersion === resourceVersion;
  if (isUnchanged && (uid === '' || uid === stored.uid)) return;
  throw new BerthError(
    'Aborted',
    `${describeLocated(located)} has changed since version ${resourceVersion}; get it again`,
  );
}

async function checkPriorityClasses(store: Store, items: readonly Omit<Reviewed, 'change'>[]): Promise<void> {
  const classOf = ({ kind, object, existing }: (typeof items)[number]): string =>
    kind === kinds.Pod && !existing ? ((object as Pod).spec?.priorityClassName ?? '') : '';
  const declared = new Set(items.filter(({ kind }) => kind === kinds.PriorityClass).map(({ key }) => key));
  const names = [...new Set(items.map(classOf))].filter((name) => name !== '' && !declared.has(name));
  const found = await lookUp(
    store,
    names.map((key) => ({ kind: kinds.PriorityClass, key })),
  );
  const missing = new Set(names.filter((_, index) => found[index] === undefined));
  for (const item of items) {
    if (missing.has(classOf(item)))
      item.problems.push(refusal('spec.priorityClassName', `there is no PriorityClass ${classOf(item)}`));
  }
}

/** Checks every object against the store as it is now, and works out what applying it would write. Stores nothing. */
export async function review(api: Api, submitted: readonly Submitted[], caller: Caller): Promise<Review> {
  const { store } = api;
  const located = submitted.map((each) => ({ ...each, ...locate(kindOf(each.object), metaOf(each.object)) }));
  const hasServices = located.some(({ kind }) => kind === kinds.Service);
  const ports = hasServices ? await createPortAllocator(store) : undefined;
  const found = await lookUp(store, located);

  const items = located.map((item, position): Omit<Reviewed, 'change'> => {
    const existing = found[position]?.object;
    // Admission writes into the object. If this is planned again, its defaults must not pass for the user's choices.
    // New pods come in bursts, and admitting one twice does no harm.
    const object = !existing && item.kind === kinds.Pod ? item.object : clone(item.kind.schema, item.object);
    return { ...item, object, existing, problems: [], guards: [] };
  });
  const tenancy = await openTenancy(api, items, caller);

  const declared = new Set(located.filter(({ kind }) => kind === kinds.Namespace).map(({ key }) => key));
  const seen = new Set<string>();
  const rank = ({ kind }: Located): number => (kind === kinds.Plan ? 0 : kind.namespaced ? 2 : 1);
  for (const item of items.toSorted((a, b) => rank(a) - rank(b))) {
    const { kind, key, object, existing, problems } = item;
    tenancy.admit(item, () => admit(object, existing).problems);
    const { namespace } = splitKey(key);
    const obstacle = kind.namespaced && !existing && whyClosed(namespace, tenancy.stored.get(namespace), declared);
    if (obstacle) problems.push(refusal('metadata.namespace', obstacle));
    if (seen.has(`${kind.name} ${key}`))
      problems.push(refusal('metadata.name', `${describeLocated(item)} is given twice`));
    seen.add(`${kind.name} ${key}`);
    if (MIRROR_ANNOTATION in metaOf(object).annotations) {
      problems.push(refusal('metadata.annotations', 'a static pod is changed through its file on the node'));
    }
    if (kind === kinds.Service && ports)
      problems.push(...(await ports.assign(object as Service, existing as Service | undefined)));
  }
  await tenancy.checkLimits();
  await checkPriorityClasses(store, items);
  await checkStorage(store, items);

  const planned = items.map((item, position) => {
    const refused = item.problems.some((problem) => !problem.warning);
    const change = refused ? undefined : planChange(item.object, found[position], caller.subject);
    // A status update outdates a saved copy within moments. One that would change nothing cannot overwrite anything.
    if (change?.outcome !== ApplyOutcome.UNCHANGED) checkPrecondition(item.object, item, found[position]);
    if (change === undefined) return { ...item, change };
    const bytes = change.writes.reduce((sum, operation) => sum + operationBytes(operation), 0);
    if (bytes <= OBJECT_MAX_BYTES) return { ...item, change };
    item.problems.push(refusal('', `the object takes ${bytes} bytes; the limit is ${OBJECT_MAX_BYTES}`));
    return { ...item, change: undefined };
  });
  return { items: planned, portGuard: ports?.guard, namespaces: tenancy.stored };
}
