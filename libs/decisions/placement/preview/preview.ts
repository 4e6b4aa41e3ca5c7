import { create, type DescMessage, isMessage, type MessageShape } from '@bufbuild/protobuf';
import { NamespaceSchema } from '../../../../gen/berth/v1/cluster_pb.ts';
import { NetworkPolicySchema } from '../../../../gen/berth/v1/network_policy_pb.ts';
import { NetworkSchema } from '../../../../gen/berth/v1/pod_network_pb.ts';
import { type Pod, PodSpecSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { PodDisruptionBudgetSchema } from '../../../../gen/berth/v1/scheduling_pb.ts';
import { PersistentVolumeClaimSchema } from '../../../../gen/berth/v1/volume_pb.ts';
import { getOrAdd } from '../../../basics/collections/maps.ts';
import { isFinal, isReady, MIRROR_ANNOTATION } from '../../../model/pods/pod-record.ts';
import type { AnyObject } from '../../../model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../model/resources/metadata.ts';
import { isWorkload, type Workload } from '../../../model/workloads/workload.ts';
import { isStorageObject } from '../disks/storage-index.ts';
import { appOf, gateMessage, type PlacementPod, type Priorities } from '../pod.ts';
import type { Scheduler } from '../scheduler.ts';
import { type ExistingPod, PreviewCluster, type StoppedPod } from './preview-cluster.ts';
import { rolloutOf } from './rollouts.ts';
import { previewStoredClaims, type StoredClaimsPreview } from './stored-claims.ts';

export interface PreviewInput {
  /** A scratch copy that holds the nodes and the existing pods. The preview modifies it. */
  readonly scheduler: Scheduler;
  readonly existingPods: readonly ExistingPod[];
  /** Admitted objects as they would be stored. Their Pods are read from `newPods` instead. */
  readonly objects: readonly AnyObject[];
  readonly newPods: readonly Pod[];
  readonly priorities: Priorities;
}

/** Pods of one application that would wait for one reason. */
export interface PendingGroup {
  readonly pods: [PlacementPod, ...PlacementPod[]];
  /** Why they wait, when the reason is not simply that no node fits. */
  readonly obstacle: string;
}

export interface Preview extends StoredClaimsPreview {
  readonly placed: readonly { readonly pod: PlacementPod; readonly node: string }[];
  readonly pending: readonly PendingGroup[];
  readonly stopped: readonly StoppedPod[];
}

export function objectsOf<Desc extends DescMessage>(objects: readonly AnyObject[], schema: Desc): MessageShape<Desc>[] {
  return objects.filter((object) => isMessage(object, schema));
}

/** A Pod as a manifest has it. Its key serves as its uid. */
export function fromManifest(pod: Pod, priorities: Priorities): PlacementPod {
  const metadata = metaOf(pod);
  const { namespace, labels } = metadata;
  const spec = pod.spec ?? create(PodSpecSchema);
  const key = keyOf(metadata);
  return {
    ...{ key, uid: key, namespace, app: appOf(metadata, labels), labels, spec, ...priorities(spec) },
    requiredNode: spec.nodeName,
    replaces: '',
    ready: pod.status?.phase ? isReady(pod.status) : spec.nodeName !== '' && !isFinal(pod.status),
    terminating: metadata.deletionTimestamp !== '',
    mirror: Object.hasOwn(metadata.annotations, MIRROR_ANNOTATION),
  };
}

/** Each kind has its own controller, and they see an apply in the order in which it first names each kind. */
function inOrderOfCreation(objects: readonly AnyObject[]): Workload[] {
  const byKind = new Map<string, Workload[]>();
  for (const workload of objects.filter(isWorkload)) getOrAdd(byKind, workload.$typeName, () => []).push(workload);
  return [...byKind.values()].flat();
}

function groupWaiting(scheduler: Scheduler, pods: readonly PlacementPod[], fallback: string): PendingGroup[] {
  const groups = new Map<string, PendingGroup>();
  for (const pod of pods) {
    const group = scheduler.queue.waiters.get(pod.uid)?.group;
    const obstacle = gateMessage(pod.spec) ?? group?.obstacle ?? fallback;
    const id = `${pod.app} ${obstacle} ${group?.id ?? pod.requiredNode}`;
    const known = groups.get(id);
    if (known) known.pods.push(pod);
    else groups.set(id, { pods: [pod], obstacle });
  }
  return [...groups.values()];
}

/**
 * Simulates an apply with the controllers' own logic and the real scheduler, assuming that pods start and stop
 * successfully. It yields often, so that the caller can interleave other work.
 */
export function* preview(input: PreviewInput): Generator<void, Preview> {
  const { scheduler, objects, priorities } = input;
  const { state } = scheduler;
  for (const { name, labels } of objectsOf(objects, NamespaceSchema).map(metaOf)) state.setNamespace(name, labels);
  for (const budget of objectsOf(objects, PodDisruptionBudgetSchema)) state.budgets.set(keyOf(metaOf(budget)), budget);
  for (const network of objectsOf(objects, NetworkSchema)) state.setNetwork(network);
  for (const policy of objectsOf(objects, NetworkPolicySchema)) state.setPolicy(keyOf(metaOf(policy)), policy);
  for (const object of objects.filter(isStorageObject)) state.disks.set(object);

  const cluster = new PreviewCluster(scheduler, input.existingPods);
  for (const pod of input.newPods) cluster.start(fromManifest(pod, priorities));
  const rollouts = inOrderOfCreation(objects).map((workload) => rolloutOf(workload, cluster, priorities));
  let due = rollouts;
  do {
    cluster.touched.clear();
    for (const rollout of due) yield rollout.advance();
    yield* cluster.place();
    due = rollouts.filter(({ app }) => cluster.touched.has(app));
  } while (cluster.finishTransitions() || due.length > 0);

  const heldBack = rollouts.flatMap((rollout) => rollout.heldBack?.() ?? []);
  const waiting = [...cluster.unplaced(), ...heldBack];
  const stored = previewStoredClaims(objectsOf(objects, PersistentVolumeClaimSchema), state);
  return {
    replicas: stored.replicas,
    placed: [...cluster.placed.values()],
    pending: groupWaiting(scheduler, waiting, 'it is started only once the pods before it are ready'),
    stopped: cluster.stopped,
    warnings: [
      ...stored.warnings,
      ...rollouts.flatMap(({ app, warning }) => {
        const message = warning?.();
        return message === undefined ? [] : [{ app, message }];
      }),
    ],
  };
}

export function runToEnd<Result>(steps: Generator<void, Result>): Result {
  for (;;) {
    const step = steps.next();
    if (step.done) return step.value;
  }
}
