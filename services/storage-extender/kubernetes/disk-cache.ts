import { createScope, sleep, untilAborted } from '../../../libs/basics/async/wait.ts';
import type { KubeClient } from '../../../libs/client/kubernetes/client.ts';
import { followLocalDisks, type LocalDisks, selectedNodeOf } from '../../../libs/client/kubernetes/local-disks.ts';
import type { KubePod } from '../../../libs/client/kubernetes/objects.ts';
import { createStorageWatchers, type StorageWatchers } from '../../../libs/client/kubernetes/storage-watchers.ts';
import { createWatcher, type Watcher } from '../../../libs/client/kubernetes/watcher.ts';
import { idOfClaim } from '../../../libs/decisions/placement/disks/request.ts';
import type { DiskPolicy } from '../../../libs/decisions/placement/disks/score.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import { createHolds } from './holds.ts';
import type { Judge } from './node-filter.ts';

/** What a replica that gives verdicts knows of the cluster's disks. */
export interface Books extends Judge {
  readonly client: KubeClient;
  readonly storage: StorageWatchers;
  readonly pods: Watcher<KubePod>;
  readonly disks: LocalDisks;
  /** Why they may be out of date. */
  problem(): string | undefined;
  /** Looks again after each change, until `look` is satisfied or the time is up. Returns what it saw last. */
  patiently<Seen>(ms: number, look: () => Seen, isSatisfied: (seen: Seen) => boolean): Promise<Seen>;
}

interface BooksOptions {
  readonly client: KubeClient;
  readonly policy: DiskPolicy;
  readonly holdLifetimeMs: number;
  readonly schedulerOnly: boolean;
}

function trimPod({ metadata: { name, namespace, uid, resourceVersion }, spec, status }: KubePod): KubePod {
  const volumes = spec.volumes?.filter((volume) => volume.persistentVolumeClaim ?? volume.ephemeral ?? volume.csi);
  return {
    metadata: { name, namespace, uid, resourceVersion },
    spec: { containers: [], nodeName: spec.nodeName, volumes: volumes?.length ? volumes : undefined },
    status: { phase: status?.phase },
  };
}

/** Rebuilds everything from the cluster. Resolves when that is done, or to undefined if the term ends first. */
export async function openBooks(
  term: Term,
  { client, policy, holdLifetimeMs, schedulerOnly }: BooksOptions,
): Promise<Books | undefined> {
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
  const holds = createHolds({ lifetimeMs: holdLifetimeMs, onRelease: noteChange });
  // The replica that answers the driver has no holds to go by, so its choice is best guessed without them.
  const choosing = schedulerOnly ? { onlyGuesses: true } : { planOf: holds.planOf };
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
    async patiently(ms, look, isSatisfied) {
      const deadlineMs = performance.now() + ms;
      for (;;) {
        const seen = look();
        if (isSatisfied(seen) || performance.now() >= deadlineMs || term.signal.aborted) return seen;
        const waiter = createScope();
        waiters.add(waiter);
        await sleep(deadlineMs - performance.now(), waiter.signal);
        waiters.delete(waiter);
      }
    },
  };
}
