import { DiskService } from '../../../gen/berth/internal/v1/disks_pb.ts';
import { sameMessage } from '../../../libs/basics/codec/same.ts';
import { BerthError, hasCode, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { DiskLedger } from '../../../libs/decisions/placement/disks/ledger.ts';
import { userOfClaim } from '../../../libs/decisions/placement/disks/request.ts';
import { catchUpAll, createStorageCaches, feedLedger } from '../../../libs/decisions/placement/disks/storage-caches.ts';
import { indexClaimUsers } from '../../../libs/model/pods/claim-users.ts';
import { whyUnplaced } from '../../../libs/model/pods/pod-marks.ts';
import { holdsCapacity } from '../../../libs/model/pods/pod-record.ts';
import { type AnyObject, findKind, type Kind, kinds, type ObjectOf } from '../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { createAllocator } from '../../../libs/model/volumes/allocator.ts';
import { claimKeysOf, SELECTED_NODE_ANNOTATION, usesDisks } from '../../../libs/model/volumes/claims.ts';
import { createTaskQueue, type TaskQueue } from '../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { createLeaderChannel, type ServiceCaller } from '../../../libs/transport/rpc/leader-channel.ts';
import { about, type ControllerContext } from '../context.ts';
import { isSilent } from '../nodes/node-status.ts';
import { planClaim } from './claim-plan.ts';
import { startDefaultClass, startInventories, startPodClaims } from './pod-claims.ts';
import { planSnapshot } from './snapshot-plan.ts';
import type { StoragePlan, StorageView } from './storage-plan.ts';
import { planVolume } from './volume-plan.ts';

const WORKERS = 256;
const REFUSAL_REASONS = { bind: 'ProvisioningFailed', grow: 'VolumeResizeFailed', snapshot: 'SnapshotFailed' };

/** Resolves to the reason if the room is refused. */
type RequestSpace = (request: keyof typeof REFUSAL_REASONS, object: AnyObject) => Promise<string | undefined>;

function connect(term: Term, caller: ServiceCaller): RequestSpace {
  const podSource = createLeaderChannel(caller, 'pod-source');
  const extender = createLeaderChannel(caller, 'storage-extender');
  for (const channel of [podSource, extender]) term.signal.addEventListener('abort', () => channel.close());
  const allocate = createAllocator(podSource, term.fence);
  const disks = createClient(DiskService, extender);

  return async (request, object) => {
    const key = keyOf(metaOf(object));
    if (request !== 'bind') return allocate({ case: request === 'grow' ? 'growClaim' : 'takeSnapshot', value: key });
    try {
      await disks.bindClaim({ key, node: metaOf(object).annotations[SELECTED_NODE_ANNOTATION] });
      return undefined;
    } catch (error) {
      if (hasCode(error, 'FailedPrecondition')) return messageOf(error);
      throw error;
    }
  };
}

/** Keeps claims, volumes and snapshots in step with each other and with pods. It takes no room itself. */
export function startVolumeController(term: Term, context: ControllerContext, caller: ServiceCaller): void {
  const { pods } = context;
  const nodes = context.informer(kinds.Node);
  const storage = createStorageCaches(context);
  const ledger = new DiskLedger();
  feedLedger(ledger, storage, { signal: term.signal });
  const { storageIndex } = ledger;
  const requestSpace = connect(term, caller);
  const view: StorageView = {
    storageIndex,
    node: (name) => nodes.items.get(name),
    faultOf: (key) => ledger.requestOf(userOfClaim(key)).fault?.message,
    pod: (key) => pods.pods.get(key),
    usersOf: indexClaimUsers(pods, term.signal),
    exists({ kind: kindName, name, uid }, namespace) {
      const kind = findKind(kindName);
      if (kind === undefined || kind === kinds.Pod) return true;
      return context.informer(kind).items.get(kind.namespaced ? `${namespace}/${name}` : name)?.metadata?.uid === uid;
    },
  };

  function reconcile<Of extends Kind>(
    kind: Of,
    decide: (object: ObjectOf<Of>, view: StorageView, refusal?: string) => StoragePlan<ObjectOf<Of>>,
  ): TaskQueue {
    const { items, onChange } = context.informer(kind);

    async function handle(key: string): Promise<void> {
      const object = items.get(key);
      if (object === undefined) return;
      let plan = decide(object, view);
      const { request } = plan;
      const refusal = request && (await requestSpace(request, object));
      // What was granted is on its way through the feeds, and brings the object up again.
      if (request && refusal === undefined) return queue.addAfter(key, context.settings.volumeRetry);
      if (plan.irreversible) await Promise.all([pods.catchUp(), nodes.catchUp(), catchUpAll(storage)]);
      if (request || plan.irreversible) plan = decide(object, view, refusal);
      const { next = object } = plan;
      const writes = plan.writes ?? (next === object || sameMessage(next, object) ? [] : [putObject(next)]);
      if (!(await context.commit([writes]))) throw new BerthError('Aborted', `${kind.name} ${key} changed meanwhile`);
      if (request && refusal && writes.length > 0) {
        context.record({ about: about(object), type: 'Warning', reason: REFUSAL_REASONS[request], message: refusal });
      }
      if (plan.retryLater || refusal) queue.addAfter(key, context.settings.volumeRetry);
    }

    const queue = createTaskQueue({ workers: WORKERS, log: term.log.child({ controller: kind.collection }), handle });
    for (const key of items.keys()) queue.add(key);
    onChange((key) => queue.add(key), term.signal);
    term.addRunnable(kind.collection, queue);
    return queue;
  }

  const claims = reconcile(kinds.PersistentVolumeClaim, planClaim);
  const volumes = reconcile(kinds.PersistentVolume, planVolume);
  const snapshots = reconcile(kinds.VolumeSnapshot, planSnapshot);

  function revisitVolumesOf(holder: string): void {
    for (const volume of storageIndex.heldBy(holder)) volumes.add(metaOf(volume).name);
  }

  storage.claims.onChange(revisitVolumesOf, term.signal);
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
  // Not when a pod arrives or is bound: a write to its claim then would only race with the bind.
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
    revisitVolumesOf(key);
    for (const claim of held.flatMap((each) => (each ? claimKeysOf(each.metadata, each.spec) : []))) {
      if (storage.claims.items.get(claim)?.metadata?.deletionTimestamp) claims.add(claim);
      revisitVolumesOf(claim);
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

  startPodClaims(term, context, view);
  startInventories(term, context);
  startDefaultClass(term, context);
}
