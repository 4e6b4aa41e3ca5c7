import { sameMessage } from '../../../libs/basics/codec/same.ts';
import { BerthError, hasCode, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { catchUpAll, createStorageCaches } from '../../../libs/decisions/placement/disks/storage-caches.ts';
import { whyUnplaced } from '../../../libs/model/pods/pod-marks.ts';
import { holdsCapacity } from '../../../libs/model/pods/pod-record.ts';
import { type AnyObject, type Kind, kinds, type ObjectOf } from '../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { claimKeysOf, SELECTED_NODE_ANNOTATION, usesDisks } from '../../../libs/model/volumes/claims.ts';
import type { TaskQueue } from '../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import { isSilent } from '../nodes/node-status.ts';
import { startKeyQueue } from '../reconcile/key-queue.ts';
import { planClaim } from './claim-plan.ts';
import { planSnapshot } from './snapshot-plan.ts';
import type { StorageContext } from './storage-context.ts';
import type { StoragePlan, StorageView } from './storage-plan.ts';
import { planVolume } from './volume-plan.ts';

const WORKERS = 256;
const REFUSAL_REASONS = { bind: 'ProvisioningFailed', grow: 'VolumeResizeFailed', snapshot: 'SnapshotFailed' };

/** Resolves to the reason if the space is refused. */
async function requestSpace(
  { allocate, extender }: StorageContext,
  request: keyof typeof REFUSAL_REASONS,
  object: AnyObject,
): Promise<string | undefined> {
  const key = keyOf(metaOf(object));
  if (request !== 'bind') return allocate({ case: request === 'grow' ? 'growClaim' : 'takeSnapshot', value: key });
  try {
    await extender.bindClaim({ key, node: metaOf(object).annotations[SELECTED_NODE_ANNOTATION] });
    return undefined;
  } catch (error) {
    if (hasCode(error, 'FailedPrecondition')) return messageOf(error);
    throw error;
  }
}

/** Reconciles claims, volumes and snapshots with each other and with pods. Only pod-source commits disk space. */
export function startVolumeController(term: Term, context: StorageContext): void {
  const { pods, view } = context;
  const { storageIndex } = view;
  const nodes = context.informer(kinds.Node);
  const storage = createStorageCaches(context);

  function reconcile<Of extends Kind>(
    kind: Of,
    decide: (object: ObjectOf<Of>, view: StorageView, refusal?: string) => StoragePlan<ObjectOf<Of>>,
  ): TaskQueue {
    const informer = context.informer(kind);

    async function handle(key: string): Promise<void> {
      const object = informer.items.get(key);
      if (object === undefined) return;
      let plan = decide(object, view);
      const { request } = plan;
      const refusal = request && (await requestSpace(context, request, object));
      // The granted space is on its way through the feeds, which will queue the object again.
      if (request && refusal === undefined) return queue.addAfter(key, context.settings.volumeRetry);
      if (plan.irreversible) await Promise.all([pods.catchUp(), nodes.catchUp(), catchUpAll(storage)]);
      if (request || plan.irreversible) plan = decide(object, view, refusal);
      const { next = object } = plan;
      const writes = plan.writes ?? (next === object || sameMessage(next, object) ? [] : [putObject(next)]);
      if (!(await context.commit([writes]))) throw new BerthError('Aborted', `${kind.name} ${key} changed meanwhile`);
      if (request && refusal && writes.length > 0) {
        context.record(object, { type: 'Warning', reason: REFUSAL_REASONS[request], message: refusal });
      }
      if (plan.retryLater || refusal) queue.addAfter(key, context.settings.volumeRetry);
    }

    const queue = startKeyQueue(term, informer, { name: kind.collection, workers: WORKERS, handle });
    return queue;
  }

  const claims = reconcile(kinds.PersistentVolumeClaim, planClaim);
  const volumes = reconcile(kinds.PersistentVolume, planVolume);
  const snapshots = reconcile(kinds.VolumeSnapshot, planSnapshot);

  function requeueVolumesOf(holder: string): void {
    for (const volume of storageIndex.heldBy(holder)) volumes.add(metaOf(volume).name);
  }

  storage.claims.onChange(requeueVolumesOf, term.signal);
  storage.volumes.onChange((_name, next, previous) => {
    for (const volume of [next, previous]) if (volume?.spec?.claimRef) claims.add(keyOf(volume.spec.claimRef));
  }, term.signal);
  storage.storageClasses.onChange(() => {
    for (const [key, { status }] of storage.claims.items) if (status?.phase !== 'Bound') claims.add(key);
  }, term.signal);
  nodes.onChange((name, next, previous) => {
    if (next && previous && isSilent(next) === isSilent(previous)) return;
    for (const volume of storageIndex.volumesOn(name)) volumes.add(metaOf(volume).name);
    for (const snapshot of storageIndex.snapshotsOn(name)) snapshots.add(keyOf(metaOf(snapshot)));
  }, term.signal);
  // Claims are not queued when a pod arrives or is bound, since a write to them then would only race with the bind.
  pods.onChange((_key, next, previous) => {
    const pod = next ?? previous;
    if (pod?.node !== '' || !usesDisks(pod.spec)) return;
    if (next && whyUnplaced(next) === (previous && whyUnplaced(previous))) return;
    for (const claim of claimKeysOf(pod.metadata, pod.spec)) claims.add(claim);
  }, term.signal);
  pods.onChange((key, next, previous) => {
    const held = [next, previous].filter((pod) => pod && usesDisks(pod.spec) && holdsCapacity(pod));
    const [pod] = held;
    if (!pod || (held.length === 2 && next?.entry === previous?.entry)) return;
    requeueVolumesOf(key);
    for (const claim of held.flatMap((each) => (each ? claimKeysOf(each.metadata, each.spec) : []))) {
      if (storage.claims.items.get(claim)?.metadata?.deletionTimestamp) claims.add(claim);
      requeueVolumesOf(claim);
    }
  }, term.signal);
  for (const kind of [kinds.StatefulSet, kinds.Deployment, kinds.DaemonSet]) {
    context.informer<Kind>(kind).onChange((_key, next, previous) => {
      const gone = previous?.metadata?.uid;
      if (gone === undefined || gone === next?.metadata?.uid) return;
      for (const [name, volume] of storageIndex.volumes)
        if (volume.status?.keptRoom?.owner?.uid === gone) volumes.add(name);
    }, term.signal);
  }
}
