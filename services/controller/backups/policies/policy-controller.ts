import type { BackupPolicy } from '../../../../gen/berth/v1/backup_policy_pb.ts';
import type { ObjectMeta } from '../../../../gen/berth/v1/meta_pb.ts';
import type { PersistentVolume, PersistentVolumeClaim } from '../../../../gen/berth/v1/volume_pb.ts';
import { sameMessage } from '../../../../libs/basics/codec/same.ts';
import { getOrAdd } from '../../../../libs/basics/collections/maps.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { controllerOf, keyOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { matchesSelector } from '../../../../libs/model/resources/selectors.ts';
import { defineIndex } from '../../../../libs/transport/feed/indexes.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import { readRestore } from '../../../../libs/transport/store/restores.ts';
import { startKeyQueue } from '../../reconcile/key-queue.ts';
import type { StorageContext } from '../../volumes/storage-context.ts';
import { forgetRuns, planControlPlane, planGroup, subjectsUnderWay } from './backup-runs.ts';
import { endTest, type TestMemory } from './end-tests.ts';
import { groupsOf, pickedVolumes } from './picking.ts';
import { type PolicyChange, type PolicyState, stateOf } from './policy-state.ts';
import { summarize } from './policy-status.ts';
import { startTest } from './start-tests.ts';

const WORKERS = 16;
/** Schedules follow the wall clock and timers do not, so a long wait is cut into short ones. */
const WAIT_MAX_MS = 60_000;
/** A pass reads all of a policy's claims, so changes gather for longer the more claims it has. */
const GATHER = { baseMs: 20, perClaimMs: 1 };
const CHANGES_PER_PASS = 500;
const ANY_NAMESPACE = '*';

const policiesOver = defineIndex((policy: BackupPolicy) => [
  policy.spec?.namespaceSelector ? ANY_NAMESPACE : metaOf(policy).namespace,
]);

/** The policies that have a run or a problem in the volume's records. */
function policiesAtWorkOn(volume: PersistentVolume | undefined): string[] {
  return (volume?.status?.backups ?? []).flatMap(({ policy, backupRun, backupProblem }) =>
    policy && (backupRun || backupProblem) ? policy : [],
  );
}

const volumesOfPolicy = defineIndex(policiesAtWorkOn);

/** Makes each BackupPolicy's Backups and restore tests when they are due, and keeps its status. */
export function startPolicyController(term: Term, context: StorageContext): void {
  const policies = context.informer(kinds.BackupPolicy);
  const claims = context.informer(kinds.PersistentVolumeClaim);
  const volumes = context.informer(kinds.PersistentVolume);
  /** By policy, and then by the test's name. */
  const testMemories = new Map<string, Map<string, TestMemory>>();

  function wake(key: string): void {
    queue.addAfter(key, GATHER.baseMs + GATHER.perClaimMs * (policies.items.get(key)?.status?.claims ?? 0));
  }

  /** A change that meets a conflict holds up no other. It is decided again in the next pass. */
  async function apply(key: string, changes: readonly PolicyChange[]): Promise<void> {
    const due = changes.filter(({ writes }) => writes.length > 0);
    if (due.length > 0) wake(key);
    async function commit({ writes, events = [] }: PolicyChange): Promise<void> {
      const policy = (await context.commit([writes])) && policies.items.get(key);
      if (policy) for (const event of events) context.record(policy, event);
    }
    await Promise.all(due.slice(0, CHANGES_PER_PASS).map(commit));
  }

  function forgetUnpicked(key: string, picked: ReadonlySet<PersistentVolume>): PolicyChange[] {
    const recorded = volumesOfPolicy(volumes, key).flatMap((name) => volumes.items.get(name) ?? []);
    return recorded.filter((volume) => !picked.has(volume)).map((volume) => forgetRuns(volume, key));
  }

  function planVolumes(state: PolicyState): PolicyChange[] {
    const picked = pickedVolumes(state.policy, context);
    const underWay = subjectsUnderWay(state);
    const changes = groupsOf(picked, context).map((group) => planGroup(group, state, underWay));
    return [...changes, ...forgetUnpicked(state.key, new Set(picked))];
  }

  function endTests(state: PolicyState): Promise<PolicyChange[]> {
    const { key, status } = state;
    const known = testMemories.get(key) ?? new Map<string, TestMemory>();
    const memoryOf = (name: string): TestMemory => getOrAdd(known, name, () => ({ sinceMs: performance.now() }));
    testMemories.set(key, new Map(status.restoreTests.map(({ name }) => [name, memoryOf(name)])));
    if (status.restoreTests.length > 0) queue.addAfter(key, context.settings.volumeRetry);
    return Promise.all(status.restoreTests.map((test) => endTest(test, memoryOf(test.name), state)));
  }

  function updateStatus(state: PolicyState): PolicyChange[] {
    const { next, changesAtMs } = summarize(state);
    // No feed tells of a hold's end.
    const waitMaxMs = state.hold ? context.settings.volumeRetry : WAIT_MAX_MS;
    queue.addAfter(state.key, Math.min(waitMaxMs, changesAtMs - Date.now()));
    return sameMessage(next, state.policy) ? [] : [{ writes: [putObject(next)] }];
  }

  /** Each is decided from what the one before it has committed. */
  const stages: ((state: PolicyState) => PolicyChange[] | Promise<PolicyChange[]>)[] = [
    (state) => [planControlPlane(state)],
    endTests,
    planVolumes,
    async (state) => [await startTest(state)],
    updateStatus,
  ];

  async function handle(key: string): Promise<void> {
    const restore = await readRestore(context.store);
    const nowMs = Date.now();
    for (const stage of stages) {
      const policy = policies.items.get(key);
      if (policy === undefined) {
        testMemories.delete(key);
        return apply(key, forgetUnpicked(key, new Set()));
      }
      await apply(key, await stage(stateOf(policy, context, nowMs, restore)));
    }
  }

  function wakeOwner(metadata: ObjectMeta | undefined): void {
    const owner = metadata && controllerOf(metadata);
    if (owner?.kind === kinds.BackupPolicy.name) wake(`${metadata?.namespace}/${owner.name}`);
  }

  function wakeFor(claim: PersistentVolumeClaim | undefined): void {
    if (claim === undefined || policies.items.size === 0) return;
    const { namespace, labels } = metaOf(claim);
    wakeOwner(claim.metadata);
    for (const key of [...policiesOver(policies, namespace), ...policiesOver(policies, ANY_NAMESPACE)]) {
      if (matchesSelector(policies.items.get(key)?.spec?.selector, labels)) wake(key);
    }
  }

  const name = kinds.BackupPolicy.collection;
  const queue = startKeyQueue(term, policies, { name, workers: WORKERS, onlySpecChanges: true, handle });
  // A policy may have been deleted between two leaders.
  for (const volume of volumes.items.values()) policiesAtWorkOn(volume).forEach(wake);
  claims.onChange((_key, next, previous) => [next, previous].forEach(wakeFor), term.signal);
  volumes.onChange((_name, next, previous) => {
    const claimRef = (next ?? previous)?.spec?.claimRef;
    wakeFor(claimRef && claims.items.get(keyOf(claimRef)));
    policiesAtWorkOn(next).forEach(wake);
  }, term.signal);
  context.informer(kinds.Backup).onChange((_key, next, previous) => {
    if (!next || next.status?.recorded) wakeOwner((next ?? previous)?.metadata);
  }, term.signal);
  context.informer(kinds.Namespace).onChange(() => policiesOver(policies, ANY_NAMESPACE).forEach(wake), term.signal);
  context.pods.onChange((_key, next, previous) => {
    if (policies.items.size > 0) wakeOwner((next ?? previous)?.metadata);
  }, term.signal);
}
