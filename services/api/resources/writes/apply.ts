import type { MessageInitShape } from '@bufbuild/protobuf';
import { CapacityService } from '../../../../gen/berth/internal/v1/binds_pb.ts';
import type { ApplyRequest, ApplyResponseSchema } from '../../../../gen/berth/v1/resource_service_pb.ts';
import { chunksOf } from '../../../../libs/basics/async/chunks.ts';
import { sleep } from '../../../../libs/basics/async/wait.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { type AnyObject, kinds, unwrap } from '../../../../libs/model/resources/kinds.ts';
import { splitKey } from '../../../../libs/model/resources/metadata.ts';
import { checkNamespace, uncheckedNamespaces } from '../../../../libs/model/resources/open-namespaces.ts';
import { createClient } from '../../../../libs/transport/rpc/client.ts';
import {
  check as checkKey,
  operationBytes,
  TRANSACTION_MAX_BYTES,
  TRANSACTION_MAX_WRITES,
  type Transaction,
} from '../../../../libs/transport/store/operations.ts';
import { fenceAccess } from '../../auth/access.ts';
import type { Caller } from '../../auth/credentials.ts';
import { storedFence } from '../../cluster/lease-service.ts';
import type { Api } from '../../context.ts';
import { CONFLICT_ROUNDS_MAX, checkBatchSize } from '../limits.ts';
import { describeLocated } from '../lookup.ts';
import { type Review, type Reviewed, review, type Submitted } from './admission.ts';

/** An object's share of a transaction, by count or by size, whichever is larger. One place is kept for the guard. */
function shareOf({ change, guards }: Reviewed): number {
  const bytes = change?.writes.reduce((sum, operation) => sum + operationBytes(operation), 0) ?? 0;
  return Math.max((1 + guards.length) / (TRANSACTION_MAX_WRITES - 1), bytes / (TRANSACTION_MAX_BYTES - 1024));
}

const isRefused = ({ items }: Review): boolean =>
  items.some(({ problems }) => problems.some(({ warning }) => !warning));

/** Adds a problem to each pod whose node has no room for its new size. */
async function resize(
  api: Api,
  { items }: Review,
  { dryRun, fence }: Pick<ApplyRequest, 'dryRun' | 'fence'>,
): Promise<void> {
  const resized = items.flatMap(({ change, problems }) => (change?.resize ? [{ ...change.resize, problems }] : []));
  if (resized.length === 0) return;
  const capacity = createClient(CapacityService, api.channelTo('pod-source'));
  const { refusals } = await capacity.resize({ pods: resized, dryRun, fence: storedFence(fence) });
  for (const { index, reason } of refusals) {
    resized[index]?.problems.push({
      field: 'spec.containers',
      message: `cannot resize in place: ${reason}`,
      warning: false,
    });
  }
}

/** All of an apply's checks, and what it would write. Stores nothing. */
export async function check(api: Api, objects: readonly AnyObject[], caller: Caller): Promise<Review> {
  checkBatchSize(objects.length);
  const reviewed = await review(
    api,
    objects.map((object, index) => ({ index, object })),
    caller,
  );
  if (!isRefused(reviewed)) await resize(api, reviewed, { dryRun: true });
  return reviewed;
}

/** Returns the objects that lost a race and were not stored. */
async function commit({ store }: Api, reviewed: Review, request: ApplyRequest): Promise<Reviewed[]> {
  const { items, portGuard, namespaces } = reviewed;
  const checks = new Map([...namespaces].map(([name, stored]) => [name, checkNamespace(name, stored)]));
  const namespacesIn = (group: readonly Reviewed[]): string[] =>
    group.flatMap(({ kind, key }) => (kind === kinds.Namespace ? key : []));

  function transactionOf(group: readonly Reviewed[]): Transaction {
    const writes = group.flatMap(({ change }) => change?.writes ?? []);
    const written = new Set(namespacesIn(group));
    return [
      ...(portGuard && group.some(({ kind }) => kind === kinds.Service) ? [portGuard] : []),
      ...new Set(group.flatMap(({ guards }) => guards)),
      ...uncheckedNamespaces(writes).flatMap((name) => (written.has(name) ? [] : (checks.get(name) ?? []))),
      ...writes,
    ];
  }

  const writing = items.filter(({ change }) => change?.writes.length);
  const namespacesFirst = writing.toSorted((a, b) => Number(a.kind.namespaced) - Number(b.kind.namespaced));
  const groups = [...chunksOf(namespacesFirst, 1, shareOf)];
  // Objects are checked against the revision that wrote their namespace, so they wait for it.
  const leading = groups.splice(0, groups.findLastIndex((group) => namespacesIn(group).length > 0) + 1);
  const lost: Reviewed[] = [];
  for (const stage of [...leading.map((group) => [group]), groups]) {
    const results = await store.commit(stage.map(transactionOf), storedFence(request.fence));
    for (const [index, group] of stage.entries()) {
      const ifRevision = results[index]?.revision ?? 0n;
      if (ifRevision === 0n) lost.push(...group);
      for (const key of namespacesIn(group)) {
        const { collection } = kinds.Namespace;
        checks.set(key, ifRevision ? checkKey({ collection, key, ifRevision }) : checkNamespace(key, undefined));
      }
    }
  }
  return lost;
}

/**
 * Everything is checked before anything is stored. A request that fits one transaction lands at once; a larger one
 * lands in several, and a part that loses a race with another writer is checked and planned again.
 */
export async function apply(
  api: Api,
  request: ApplyRequest,
  caller: Caller,
): Promise<MessageInitShape<typeof ApplyResponseSchema>> {
  await api.authorizeAll(caller, fenceAccess(request.fence));
  checkBatchSize(request.resources.length);
  const submitted = request.resources.map((resource, index) => ({ index, object: unwrap(resource) }));
  const latest: Reviewed[] = [];
  const problems = () => latest.flatMap(({ index, problems }) => problems.map((problem) => ({ index, ...problem })));

  let remaining: readonly Submitted[] = submitted;
  for (let stalls = 0; remaining.length > 0; ) {
    const reviewed = await review(api, remaining, caller);
    for (const item of reviewed.items) latest[item.index] = item;
    if (!isRefused(reviewed)) await resize(api, reviewed, request);
    if (isRefused(reviewed)) return { problems: problems() };
    const lost = request.dryRun ? [] : await commit(api, reviewed, request);
    if (lost[0] && lost.length === remaining.length) {
      if (++stalls === CONFLICT_ROUNDS_MAX)
        throw new BerthError('Aborted', `${describeLocated(lost[0])} keeps changing`);
      await sleep(Math.random() * 5 * stalls);
    }
    remaining = lost.flatMap(({ index }) => submitted[index] ?? []);
  }

  const results = latest.map(({ kind, key, change }) => ({
    name: { kind: kind.name, ...splitKey(key) },
    outcome: change?.outcome,
    generation: change?.generation,
  }));
  return { results, problems: problems() };
}
