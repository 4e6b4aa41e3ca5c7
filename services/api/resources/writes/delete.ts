import type { ObjectMeta } from '../../../../gen/berth/v1/meta_pb.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { TENANT_GRACE_MAX_SECONDS } from '../../../../libs/decisions/admission/confinement.ts';
import { definitionOf, deleteOrMark, storageOf } from '../../../../libs/decisions/kinds/definitions.ts';
import type { Stored } from '../../../../libs/decisions/kinds/kind-storage.ts';
import type { DeletionOptions, DeletionRequest } from '../../../../libs/decisions/kinds/requests.ts';
import type { Kind } from '../../../../libs/model/resources/kinds.ts';
import { metaOf, splitKey } from '../../../../libs/model/resources/metadata.ts';
import type { Transaction } from '../../../../libs/transport/store/operations.ts';
import { access, fenceAccess } from '../../auth/access.ts';
import { type Caller, deny } from '../../auth/credentials.ts';
import { storedFence } from '../../cluster/lease-service.ts';
import type { Api } from '../../context.ts';
import { backOff } from '../conflicts.ts';
import { checkBatchSize } from '../limits.ts';
import { type Located, lookUp } from '../lookup.ts';
import type { WriteOptions } from './commit.ts';
import { checkPreconditions } from './preconditions.ts';

export interface DeletionTarget extends Located {
  readonly preconditions?: Pick<ObjectMeta, 'uid' | 'resourceVersion'>;
}

type FencedDeletion = DeletionOptions & Pick<WriteOptions, 'fence'>;

async function authorizeDeletion(
  api: Api,
  caller: Caller,
  targets: readonly Located[],
  options: FencedDeletion,
): Promise<void> {
  const { force, fence, gracePeriodSeconds = 0 } = options;
  if (caller.scope && gracePeriodSeconds > TENANT_GRACE_MAX_SECONDS)
    deny(`a tenant's grace period is at most ${TENANT_GRACE_MAX_SECONDS} s`);
  await api.authorizeAll(caller, [
    ...(force ? targets : []).map(({ kind, key }) => access('update', `${kind.collection}/finalizers`, splitKey(key))),
    ...fenceAccess(fence),
    ...targets.map(({ kind, key }) => access('delete', kind.collection, splitKey(key))),
  ]);
}

async function planDeletion(target: DeletionTarget, stored: Stored, request: DeletionRequest): Promise<Transaction> {
  const { kind, preconditions } = target;
  if (preconditions) checkPreconditions(target, preconditions, stored);
  const checks = preconditions?.resourceVersion ? storageOf(kind).checkVersion(stored) : [];
  return [...checks, ...((await definitionOf(kind).delete?.(stored, request)) ?? deleteOrMark(stored.object))];
}

/**
 * Deletes each object in a transaction of its own, once none of them is refused. What an object owns is removed
 * afterwards, by the controller. Returns whether each existed.
 */
export async function deleteObjects(
  api: Api,
  caller: Caller,
  targets: readonly DeletionTarget[],
  options: FencedDeletion,
): Promise<boolean[]> {
  const { store, caches } = api;
  const { force, deleteData, gracePeriodSeconds, fence } = options;
  checkBatchSize(targets.length);
  if ((gracePeriodSeconds ?? 0) < 0) throw new BerthError('InvalidArgument', 'a grace period cannot be negative');
  await authorizeDeletion(api, caller, targets, options);
  const found = await lookUp(store, targets);
  // The caller was authorized before this read, and a name may have passed to another tenant since.
  await authorizeDeletion(api, caller, targets, options);

  let remaining = targets.flatMap((target, index) => (found[index] ? { ...target, stored: found[index] } : []));
  const deleted = new Set(remaining.map(({ kind, key }) => `${kind.name} ${key}`));
  const deletes = (kind: Kind, key: string): boolean => deleted.has(`${kind.name} ${key}`);
  const request = { ...caches, store, deletes, force, deleteData, gracePeriodSeconds };
  for (let attempts = 1; ; attempts++) {
    const transactions: Transaction[] = [];
    for (const target of remaining) transactions.push(await planDeletion(target, target.stored, request));
    const results = await store.commit(transactions, storedFence(fence));
    const lost = remaining.filter((_, index) => results[index]?.revision === 0n);
    if (lost[0] === undefined) return found.map((stored) => stored !== undefined);
    await backOff(attempts, lost[0]);
    const latest = await lookUp(store, lost);
    remaining = lost.flatMap((target, index) => {
      const stored = latest[index];
      // A successor under the same name is not what was asked for.
      return stored && metaOf(stored.object).uid === metaOf(target.stored.object).uid ? { ...target, stored } : [];
    });
  }
}
