import type { MessageInitShape } from '@bufbuild/protobuf';
import type { Restore } from '../../../gen/berth/internal/v1/stored_pb.ts';
import type { DescribeRestoreResponseSchema } from '../../../gen/berth/v1/backup_service_pb.ts';
import type { ObjectMeta } from '../../../gen/berth/v1/meta_pb.ts';
import type { PersistentVolume } from '../../../gen/berth/v1/volume_pb.ts';
import { holdsCapacity, isFinal, isTerminating, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { type AnyObject, kindOf, kinds } from '../../../libs/model/resources/kinds.ts';
import { listAll } from '../../../libs/model/resources/list-all.ts';
import { controllerOf, keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { isSimulated } from '../../../libs/model/resources/simulated.ts';
import { countOf } from '../../../libs/model/workloads/replica.ts';
import { statusOf } from '../../../libs/transport/commands/phases.ts';
import {
  AFTER_BACKUP_LABEL,
  CANCELLED_BY_RESTORE,
  epochOf,
  isHeld,
  restoreLabelOf,
} from '../../../libs/transport/store/restores.ts';
import type { PodSourceContext } from '../context.ts';

interface ReportRow {
  readonly kind: string;
  readonly namespace?: string;
  readonly name: string;
  readonly node?: string;
  readonly outcome: string;
}

function rowFor(object: AnyObject, outcome: string, node = ''): ReportRow {
  const { namespace, name } = metaOf(object);
  return { kind: kindOf(object).name, namespace, name, node, outcome };
}

function awaitedNodes({ term, nodes, offers }: PodSourceContext, reported: ReadonlySet<string>): ReportRow[] {
  const names = [...new Set([...nodes.items.keys(), ...offers.offers.keys()])].sort();
  return names.flatMap((name) => {
    const [node, offer] = [nodes.items.get(name), offers.offers.get(name)];
    if (reported.has(name) || isSimulated(node?.metadata?.labels)) return [];
    const row = (outcome: string): ReportRow => ({ kind: kinds.Node.name, name, node: name, outcome });
    if (offer && offer.applied.term > term.id) {
      return row(`follows a later restore; restore again with --min-epoch ${epochOf(offer.applied.term) + 1n}`);
    }
    if (!node) return row('joined after the backup; its pods run on, and it needs a new join token');
    if (offer) return row('is running; if it stays listed, it needs a new join token');
    return row('has not been heard from; after a release it counts as lost, and reports when it returns');
  });
}

function outcomeOfPod(pod: PodRecord, { pods }: PodSourceContext, replicas: ReadonlyMap<string, number>): string {
  const owner = controllerOf(pod.metadata);
  if (isTerminating(pod)) return 'was being deleted already, and will be gone';
  if (isFinal(pod.status)) return 'has ended, and does not run again';
  if (owner === undefined) return 'keeps running, with no workload to manage it, until you delete it';
  const workload = `${owner.kind} ${owner.name}`;
  if (owner.kind === kinds.Job.name) return `goes back to ${workload}, and keeps running`;
  if (!pod.template) return `will be replaced: ${workload} goes back to its revision in the backup`;
  const wanted = replicas.get(owner.uid) ?? Infinity;
  const count = countOf(pods.ownedBy(owner.uid).values(), (each) => holdsCapacity(each) && !isTerminating(each));
  if (count > wanted) return `may be stopped: ${workload} goes back to ${wanted} of its ${count} pods`;
  return `goes back to ${workload}, which keeps it unless the backup has a rollout to another revision`;
}

function outcomeOfVolume({ spec, status }: PersistentVolume): string {
  if (status?.phase === 'Wiping') return 'was being wiped already, on an order from before the restore';
  const holder = status?.phase === 'Bound' && spec?.claimRef ? `, for ${keyOf(spec.claimRef)},` : '';
  return `is kept with its data${holder} until you delete it by name`;
}

async function findings(context: PodSourceContext, restore: Restore): Promise<ReportRow[]> {
  const { store, pods, storage } = context;
  const label = restoreLabelOf(restore);
  const isNewer = ({ metadata }: { metadata?: ObjectMeta }): boolean => metadata?.labels[AFTER_BACKUP_LABEL] === label;
  const [deployments, sets, jobs, operations] = await Promise.all([
    listAll(store, kinds.Deployment),
    listAll(store, kinds.StatefulSet),
    isHeld(restore) ? listAll(store, kinds.Job) : [],
    listAll(store, kinds.Operation),
  ]);
  const replicas = new Map([...deployments, ...sets].map((each) => [metaOf(each).uid, each.spec?.replicas ?? 1]));
  const ofPod = (pod: PodRecord, outcome: string): ReportRow => {
    const { namespace, name } = pod.metadata;
    return { kind: kinds.Pod.name, namespace, name, node: pod.node, outcome };
  };
  const allPods = [...pods.pods.values()].sort((a, b) => a.key.localeCompare(b.key));
  return [
    ...allPods.filter(isNewer).map((pod) => ofPod(pod, outcomeOfPod(pod, context, replicas))),
    ...allPods
      .filter((pod) => isHeld(restore) && pod.node === '' && !isFinal(pod.status) && !controllerOf(pod.metadata))
      .map((pod) => ofPod(pod, 'is on no node, and will be started')),
    ...[...storage.volumes.items.values()]
      .filter(isNewer)
      .map((volume) => rowFor(volume, outcomeOfVolume(volume), volume.spec?.allocation?.node)),
    ...[...storage.volumeSnapshots.items.values()]
      .filter(isNewer)
      .map((snapshot) => rowFor(snapshot, 'is kept until you delete it by name', snapshot.status?.allocation?.node)),
    ...jobs
      .filter(({ status }) => !status?.conditions.some(({ type }) => type === 'Complete' || type === 'Failed'))
      .map((job) => rowFor(job, 'is unfinished in the backup and goes on, so it may repeat work unless you delete it')),
    ...operations
      .filter((each) => statusOf(each).cancelledBy === CANCELLED_BY_RESTORE)
      .map((each) => rowFor(each, 'is unfinished in the backup and may have run since, so it is cancelled for good')),
  ];
}

/** Says what releasing the restore will do. `reported` names the nodes that have completed their handshake. */
export async function describeRestore(
  context: PodSourceContext,
  { restore, reported }: { restore: Restore; reported: ReadonlySet<string> },
): Promise<MessageInitShape<typeof DescribeRestoreResponseSchema>> {
  const { backupTime, restoreTime, releaseTime, heldTargets } = restore;
  const awaited = awaitedNodes(context, reported);
  return { backupTime, restoreTime, releaseTime, heldTargets, awaited, findings: await findings(context, restore) };
}
