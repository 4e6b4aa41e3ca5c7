import { createScope, sleep, untilAborted } from '../../../libs/basics/async/wait.ts';
import type { ValuesOf } from '../../../libs/basics/process/settings.ts';
import type { KubeClient } from '../../../libs/client/kubernetes/client.ts';
import { followLocalDisks, type LocalDisks, selectedNodeOf } from '../../../libs/client/kubernetes/local-disks.ts';
import type { KubePod } from '../../../libs/client/kubernetes/objects.ts';
import { createStorageWatchers, type StorageWatchers } from '../../../libs/client/kubernetes/storage-watchers.ts';
import { createWatcher, type Watcher } from '../../../libs/client/kubernetes/watcher.ts';
import { idOfClaim } from '../../../libs/decisions/placement/disks/request.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import { createHolds } from './holds.ts';
import type { FilterState } from './node-filter.ts';
import type { settings } from './settings.ts';

/** What an active replica knows of the Kubernetes cluster's disks. */
export interface DiskCache extends FilterState {
  readonly client: KubeClient;
  readonly storage: StorageWatchers;
  readonly pods: Watcher<KubePod>;
  readonly disks: LocalDisks;
  /** Why the cache may be out of date. */
  problem(): string | undefined;
  /** Calls `read` after each change, until its value satisfies or `ms` have passed. Returns the last value. */
  waitUntil<Value>(ms: number, read: () => Value, isSatisfied: (value: Value) => boolean): Promise<Value>;
}

function trimPod({ metadata: { name, namespace, uid, resourceVersion }, spec, status }: KubePod): KubePod {
  const volumes = spec.volumes?.filter((volume) => volume.persistentVolumeClaim ?? volume.ephemeral ?? volume.csi);
  return {
    metadata: { name, namespace, uid, resourceVersion },
    spec: { containers: [], nodeName: spec.nodeName, volumes: volumes?.length ? volumes : undefined },
    status: { phase: status?.phase },
  };
}

/** Lists the cluster and builds the cache. Resolves to undefined if the term ends first. */
export async function loadDiskCache(
  term: Term,
  { client, policy }: Pick<DiskCache, 'client' | 'policy'>,
  { holdLifetime, schedulerOnly }: ValuesOf<typeof settings>,
): Promise<DiskCache | undefined> {
  const connection = { client, log: term.log };
  const storage = createStorageWatchers(connection);
  const pods = createWatcher(connection, { path: '/api/v1/pods', read: trimPod });
  const watchers = [...Object.values(storage), pods];
  for (const watcher of watchers) term.addRunnable('watch', watcher.run);
  await Promise.race([Promise.all(watchers.map(({ listed }) => listed)), untilAborted(term.signal)]);
  if (term.signal.aborted) return undefined;

  const waiters = new Set<AbortController>();
  function noteChange(): void {
    for (const waiter of waiters) waiter.abort('changed');
  }
  const holds = createHolds({ lifetimeMs: holdLifetime, onRelease: noteChange });
  // With --scheduler-only, another replica answers the driver. That replica has no holds, so its choice of pool is
  // guessed without them.
  const choosing = schedulerOnly ? { onlyGuesses: true } : { choiceOf: holds.choiceOf };
  const disks = followLocalDisks({ storage, pods, strategy: policy.strategy, ...choosing });
  // These listeners come after the ledger's, so a volume is charged there before its hold ends.
  storage.claims.onChange((_key, next, previous) => {
    const claim = next ?? previous;
    if (claim && (next === undefined || selectedNodeOf(next) || next.spec?.volumeName)) holds.settle(idOfClaim(claim));
  });
  pods.onChange((_key, next, previous) => {
    const uid = (next ?? previous)?.metadata.uid ?? '';
    if (next === undefined || next.spec.nodeName) holds.release(uid);
  });
  for (const { onChange } of Object.values(storage)) onChange(noteChange);

  return {
    client,
    storage,
    pods,
    disks,
    holds,
    policy,
    ledger: disks.ledger,
    problem: () => watchers.map((watcher) => watcher.problem()).find(Boolean),
    async waitUntil(ms, read, isSatisfied) {
      const deadlineMs = performance.now() + ms;
      for (;;) {
        const value = read();
        if (isSatisfied(value) || performance.now() >= deadlineMs || term.signal.aborted) return value;
        const waiter = createScope();
        waiters.add(waiter);
        await sleep(deadlineMs - performance.now(), waiter.signal);
        waiters.delete(waiter);
      }
    },
  };
}
