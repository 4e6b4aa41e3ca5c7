import type { RecoveryService } from '../../../gen/berth/internal/v1/backup_pb.ts';
import type { PodSnapshot } from '../../../gen/berth/internal/v1/node_pb.ts';
import type { ObjectMeta } from '../../../gen/berth/v1/meta_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { catchUpAll } from '../../../libs/decisions/placement/disks/storage-caches.ts';
import type { PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { assemblePods } from '../../../libs/model/pods/pod-table.ts';
import { findKind, kinds } from '../../../libs/model/resources/kinds.ts';
import { listAll } from '../../../libs/model/resources/list-all.ts';
import { controllerOf, keyOf } from '../../../libs/model/resources/metadata.ts';
import { possibleSuccessorsOf } from '../../../libs/model/volumes/lease.ts';
import type { Handlers } from '../../../libs/transport/rpc/server.ts';
import { put, type Transaction } from '../../../libs/transport/store/operations.ts';
import { pagesOf } from '../../../libs/transport/store/pages.ts';
import {
  HANDSHAKE_PREFIX,
  isHeld,
  RESTORES,
  readRestore,
  UNKNOWN_NODE_PREFIX,
} from '../../../libs/transport/store/restores.ts';
import type { PodSourceContext } from '../context.ts';
import type { PodSnapshotSender } from '../node-sync/pod-snapshots.ts';
import { adoptPod, type WorkloadPresence, withdrawPod } from './pods.ts';
import { describeRestore } from './report.ts';
import type { RestoreHandshake } from './restore-handshake.ts';
import { adoptSnapshot, adoptVolume } from './volumes.ts';

const ROUNDS_MAX = 10;
const NAME = /^[a-z0-9][\w.-]{0,252}$/;

const isWellNamed = ({ metadata }: { metadata?: ObjectMeta }): boolean =>
  metadata !== undefined && [metadata.name, metadata.namespace || 'none'].every((name) => NAME.test(name));

/**
 * After a restore, each node sends the PodSnapshot that it has been running on. What the backup lacks is stored as
 * ordinary pods and volumes, so it is charged, routed to, listed and deleted like any other.
 */
export function createRecovery(
  context: PodSourceContext,
  podSnapshots: PodSnapshotSender,
): Handlers<typeof RecoveryService> {
  const { term, store, pods, nodes, storage, disks, writer } = context;

  async function presenceOf({ metadata, template }: PodRecord): Promise<WorkloadPresence> {
    const owner = controllerOf(metadata);
    const kind = owner && findKind(owner.kind);
    const key = owner && keyOf({ namespace: kind?.namespaced ? metadata.namespace : '', name: owner.name });
    const found = kind && key && kind !== kinds.Pod ? await store.getObject(kind, key) : undefined;
    const hasOwner = found !== undefined && found.metadata?.uid === owner?.uid;
    return { hasOwner, hasTemplate: pods.templates.has(template?.key ?? '') };
  }

  /** The writes that remain. There are none once the store agrees with the node. */
  async function planWrites(held: PodSnapshot | undefined, handshake: RestoreHandshake): Promise<Transaction[]> {
    const isValid = (pod: PodRecord): boolean => isWellNamed(pod) && pod.key === keyOf(pod.metadata);
    const reportedPods = assemblePods(held?.entries ?? []).filter(isValid);
    const uids = new Set(reportedPods.map(({ metadata }) => metadata.uid));
    const checked = await Promise.all(reportedPods.map(async (pod) => ({ pod, presence: await presenceOf(pod) })));
    const { volumes, claims, snapshots } = disks.storageIndex;
    const view = {
      volumes,
      claims,
      snapshots,
      moves: held?.volumes.length ? await listAll(store, kinds.VolumeMove) : [],
    };
    const gone = [...pods.onNode(handshake.node).values()].filter(({ metadata }) => !uids.has(metadata.uid));
    return [
      ...(held?.volumes ?? []).filter(isWellNamed).map((volume) => adoptVolume(volume, view, handshake)),
      ...(held?.volumeSnapshots ?? []).filter(isWellNamed).map((snapshot) => adoptSnapshot(snapshot, view, handshake)),
      ...checked.map(({ pod, presence }) => adoptPod(pod, pods.pods.get(pod.key), presence, handshake)),
      ...gone.map((pod) => withdrawPod(pod, handshake)),
    ].filter((transaction) => transaction.length > 0);
  }

  /** Such a node has no Node object, and would be taken for one that the operator has deleted. */
  async function noteUnknownNodes(held: PodSnapshot | undefined): Promise<void> {
    const names = (held?.volumes ?? []).flatMap(({ metadata, spec }) => {
      const known = possibleSuccessorsOf(disks.storageIndex.volumes.get(metadata?.name ?? '')?.spec);
      return possibleSuccessorsOf(spec).filter((name) => !known.includes(name));
    });
    for (const name of new Set(names)) {
      const marker = { collection: RESTORES, key: UNKNOWN_NODE_PREFIX + name };
      if (NAME.test(name) && !nodes.items.has(name)) await store.write([put(marker, new Uint8Array())], term.fence);
    }
  }

  async function adoptFrom(node: string, held: PodSnapshot | undefined): Promise<void> {
    const marker = { collection: RESTORES, key: HANDSHAKE_PREFIX + node };
    const [restore, [isDone]] = await Promise.all([readRestore(store), store.get([marker])]);
    // A node's report is trusted once, and only about the time before the restore.
    if (restore === undefined || isDone) return;
    await Promise.all([pods.catchUp(), nodes.catchUp(), catchUpAll(storage)]);
    await noteUnknownNodes(held);
    const joinedMs = Date.parse(nodes.items.get(node)?.metadata?.creationTimestamp ?? '');
    const handshake = { node, restore, mayOverrule: isHeld(restore) || joinedMs < Date.parse(restore.releaseTime) };
    for (let round = 0; round < ROUNDS_MAX; round++) {
      const transactions = await planWrites(held, handshake);
      if (transactions.length === 0) return void (await store.write([put(marker, new Uint8Array())], term.fence));
      await writer.commit(transactions);
    }
    throw new BerthError('Aborted', `the pods of ${node} keep changing`);
  }

  async function reportedNodes(): Promise<Set<string>> {
    const names = new Set<string>();
    for await (const entries of pagesOf(store, { collection: RESTORES, prefix: HANDSHAKE_PREFIX })) {
      for (const { key } of entries) names.add(key.slice(HANDSHAKE_PREFIX.length));
    }
    return names;
  }

  return {
    async takeHoldings({ node, held }) {
      await adoptFrom(node, held);
      return { snapshot: podSnapshots.build(node) };
    },
    async describe() {
      const [restore, reported] = await Promise.all([readRestore(store), reportedNodes(), nodes.catchUp()]);
      if (restore === undefined) throw new BerthError('NotFound', 'this cluster has not been restored from a backup');
      return { report: await describeRestore(context, { restore, reported }) };
    },
  };
}
