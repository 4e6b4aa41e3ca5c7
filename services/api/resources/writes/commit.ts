import { CapacityService } from '../../../../gen/berth/internal/v1/binds_pb.ts';
import type { Operation } from '../../../../gen/berth/internal/v1/storage_pb.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { checkNamespace, uncheckedNamespaces } from '../../../../libs/model/resources/open-namespaces.ts';
import type { Fence } from '../../../../libs/transport/manager/term.ts';
import { createClient } from '../../../../libs/transport/rpc/client.ts';
import type { Transaction } from '../../../../libs/transport/store/operations.ts';
import { check, TRANSACTION_MAX_BYTES, TRANSACTION_MAX_WRITES } from '../../../../libs/transport/store/operations.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { storedFence } from '../../cluster/lease-service.ts';
import type { Api } from '../../context.ts';
import type { NamespacesByName } from '../tenancy/namespaces.ts';
import type { AdmittedDraft } from './admission.ts';
import { bytesOf, type WritePlan } from './plan.ts';

export interface PlannedDraft extends AdmittedDraft {
  /** Missing when a problem refuses the object. */
  readonly plan: WritePlan | undefined;
}

export interface WriteOptions {
  readonly dryRun?: boolean;
  readonly fence?: Fence;
}

/** Has pod-source resize the pods that are bound, and refuses each whose node lacks the capacity. */
export async function resizePods(
  api: Api,
  drafts: readonly PlannedDraft[],
  { dryRun, fence }: WriteOptions,
): Promise<void> {
  const resized = drafts.flatMap(({ plan, root }) => (plan?.resize ? [{ ...plan.resize, root }] : []));
  if (resized.length === 0) return;
  const capacity = createClient(CapacityService, api.channelTo('pod-source'));
  const { refusals } = await capacity.resize({ pods: resized, dryRun, fence: storedFence(fence) });
  for (const { index, reason } of refusals)
    resized[index]?.root.at('spec.containers').refuse(`cannot resize in place: ${reason}`);
}

/** In order, as many to a group as fit in one transaction. A guard that several share is written once. */
function intoTransactions(drafts: readonly PlannedDraft[]): PlannedDraft[][] {
  const groups: PlannedDraft[][] = [];
  let [operations, bytes] = [new Set<Operation>(), Infinity];
  for (const draft of drafts) {
    const needed = [...draft.guards, ...(draft.plan?.writes ?? [])];
    const added = needed.filter((each) => !operations.has(each));
    bytes += bytesOf(added);
    if (bytes > TRANSACTION_MAX_BYTES || operations.size + added.length > TRANSACTION_MAX_WRITES) {
      groups.push([]);
      [operations, bytes] = [new Set(), bytesOf(needed)];
    }
    for (const each of needed) operations.add(each);
    groups.at(-1)?.push(draft);
  }
  return groups;
}

const namespacesWrittenBy = (group: readonly PlannedDraft[]): string[] =>
  group.flatMap(({ kind, key }) => (kind === kinds.Namespace ? key : []));

/** Returns the drafts that lost a race and were not stored. */
export async function commitDrafts(
  store: Store,
  drafts: readonly PlannedDraft[],
  namespaces: NamespacesByName,
  { fence }: WriteOptions,
): Promise<PlannedDraft[]> {
  const checks = new Map([...namespaces].map(([name, stored]) => [name, checkNamespace(name, stored)]));
  function transactionOf(group: readonly PlannedDraft[]): Transaction {
    const writes = group.flatMap(({ plan }) => plan?.writes ?? []);
    const written = new Set(namespacesWrittenBy(group));
    return [
      ...new Set(group.flatMap(({ guards }) => guards)),
      ...uncheckedNamespaces(writes).flatMap((name) => (written.has(name) ? [] : (checks.get(name) ?? []))),
      ...writes,
    ];
  }

  const writing = drafts.filter(({ plan }) => plan?.writes.length);
  const groups = intoTransactions(writing.toSorted((a, b) => Number(a.kind.namespaced) - Number(b.kind.namespaced)));
  // Objects are checked against the revision that wrote their namespace, so they wait for it.
  const leading = groups.splice(0, groups.findLastIndex((group) => namespacesWrittenBy(group).length > 0) + 1);
  const lost: PlannedDraft[] = [];
  for (const batch of [...leading.map((group) => [group]), groups]) {
    const results = await store.commit(batch.map(transactionOf), storedFence(fence));
    for (const [index, group] of batch.entries()) {
      const ifRevision = results[index]?.revision ?? 0n;
      if (ifRevision === 0n) lost.push(...group);
      for (const key of namespacesWrittenBy(group)) {
        const { collection } = kinds.Namespace;
        checks.set(key, ifRevision ? check({ collection, key, ifRevision }) : checkNamespace(key, undefined));
      }
    }
  }
  return lost;
}
