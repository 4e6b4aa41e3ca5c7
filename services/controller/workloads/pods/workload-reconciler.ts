import { chunksOf } from '../../../../libs/basics/async/chunks.ts';
import { getOrAdd } from '../../../../libs/basics/collections/maps.ts';
import { RETAIN_NODE_ANNOTATION } from '../../../../libs/model/pods/pod-marks.ts';
import { putPod } from '../../../../libs/model/pods/pod-operations.ts';
import { isReady, type PodRecord, type TemplateRecord } from '../../../../libs/model/pods/pod-record.ts';
import type { Kind, ObjectOf } from '../../../../libs/model/resources/kinds.ts';
import { controllerOf, keyOf, metaOf, own, timestamp } from '../../../../libs/model/resources/metadata.ts';
import { targetOf } from '../../../../libs/model/resources/object-operations.ts';
import { type PodSlot, podMaker, podName } from '../../../../libs/model/workloads/new-pod.ts';
import { hashOfTemplate } from '../../../../libs/model/workloads/template.ts';
import type { Workload } from '../../../../libs/model/workloads/workload.ts';
import type { TaskQueue } from '../../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import { check, TRANSACTION_MAX_WRITES, type Transaction } from '../../../../libs/transport/store/operations.ts';
import type { ControllerContext } from '../../context.ts';
import { type ReconcileResult, startReconciler } from '../../reconcile/reconciler.ts';
import { withPodsHealth } from './pods-health.ts';

/** Reconciling a workload reads all its pods, so the more it has, the longer their changes are gathered first. */
const GATHER = { minMs: 2, perPodMs: 0.2, maxMs: 500 };
/** A bind alone changes little, so it waits for the node's status report, which usually comes well within this. */
const AFTER_BIND_MS = 5_000;
const NAME_TAKEN_RETRY_MS = 1_000;
const RETAINED_NODES_MAX = 1_000;

/** A node kept for the pod that will replace one that failed or was rescheduled there. */
interface RetainedNode {
  readonly pod: string;
  readonly requiredNode: string;
  readonly requiredUntil: string;
}

/** What the leader keeps in memory about a workload. Losing it costs only time: clocks and back-offs start again. */
export interface WorkloadMemory {
  retainedNodes: RetainedNode[];
  /** When this leader saw each pod turn ready, by uid, on its own monotonic clock. */
  readonly readyAtMs: Map<string, number>;
  failures?: { readonly revision: string; readonly count: number; readonly atMs: number };
  progress?: { readonly revision: string; readonly available: number; readonly old: number; readonly atMs: number };
}

/** A workload and what it owns, at one moment. */
export interface WorkloadState<Owner extends Workload> {
  readonly workload: Owner;
  readonly pods: readonly PodRecord[];
  /** By hash. */
  readonly templates: ReadonlyMap<string, TemplateRecord>;
  readonly memory: WorkloadMemory;
  readonly nowMs: number;
  /** Creates pods of one revision in bulk, unless the workload has changed since it was read. */
  start(revision: string, slots: readonly PodSlot[]): Transaction[];
}

export function retainNodeFor(pod: PodRecord, seconds: number, memory: WorkloadMemory): void {
  if (pod.node === '' || !(seconds > 0) || memory.retainedNodes.length >= RETAINED_NODES_MAX) return;
  const requiredUntil = timestamp(Date.now() + seconds * 1000);
  memory.retainedNodes.push({ pod: pod.metadata.name, requiredNode: pod.node, requiredUntil });
}

/** Sends the new pod to a retained node. With `name`, as in a StatefulSet, only the node of that same pod will do. */
function useRetainedNode(slot: PodSlot, memory: WorkloadMemory, name: string | undefined): PodSlot {
  if (slot.requiredNode) return slot;
  const index = memory.retainedNodes.findIndex(({ pod }) => name === undefined || pod === name);
  return index < 0 ? slot : { ...slot, ...memory.retainedNodes.splice(index, 1)[0] };
}

/**
 * What Deployments, StatefulSets, DaemonSets and Jobs share. It reconciles a workload whenever that or one of its pods
 * changes, gives `reconcile` the workload's pods and templates, and creates the pods that it asks for.
 */
export function startWorkloadReconciler<Of extends Kind>(
  term: Term,
  context: ControllerContext,
  kind: Of,
  reconcile: (state: WorkloadState<ObjectOf<Of> & Workload>) => ReconcileResult<ObjectOf<Of>>,
): TaskQueue {
  const { pods } = context;
  const memories = new Map<string, WorkloadMemory>();
  const templatesOf = new Map<string, Map<string, TemplateRecord>>();

  function indexTemplate(key: string, next: TemplateRecord | undefined, previous?: TemplateRecord): void {
    const owner = controllerOf(metaOf((next ?? previous)?.stored ?? {}));
    if (owner?.kind !== kind.name) return;
    const templates = templatesOf.get(owner.uid) ?? new Map<string, TemplateRecord>();
    if (next) templates.set(hashOfTemplate(key), next);
    else templates.delete(hashOfTemplate(key));
    if (templates.size > 0) templatesOf.set(owner.uid, templates);
    else templatesOf.delete(owner.uid);
  }

  /** If another pod already has a needed name, adds that pod to `nameHolders` and retries later. */
  function startPods(
    { workload, memory, nameHolders }: { workload: Workload; memory: WorkloadMemory; nameHolders: PodRecord[] },
    revision: string,
    slots: readonly PodSlot[],
  ): Transaction[] {
    if (slots.length === 0) return [];
    const make = podMaker(workload, revision);
    const named = workload.$typeName === 'berth.v1.StatefulSet';
    const now = timestamp();
    memory.retainedNodes = memory.retainedNodes.filter(({ requiredUntil }) => requiredUntil > now);
    const puts = slots.flatMap((slot) => {
      const pod = make(useRetainedNode(slot, memory, named ? podName(workload, revision, slot) : undefined));
      const nameHolder = pods.pods.get(keyOf(metaOf(pod)));
      if (nameHolder === undefined) return [putPod(pod, 0n)];
      nameHolders.push(nameHolder);
      // Usually a pod of a deleted StatefulSet of this name, which has yet to exit.
      queue.addAfter(keyOf(metaOf(workload)), NAME_TAKEN_RETRY_MS);
      return [];
    });
    const unchanged = check(targetOf(workload));
    return [...chunksOf(puts, TRANSACTION_MAX_WRITES - 1)].map((chunk) => [unchanged, ...chunk]);
  }

  const queue = startReconciler(term, context, {
    kind,
    reconcile(object) {
      const workload = object as ObjectOf<Of> & Workload;
      const { uid } = metaOf(workload);
      const memory = getOrAdd(memories, uid, () => ({ retainedNodes: [], readyAtMs: new Map() }));
      // A pod without a template was made by someone else, whatever owner it names.
      const owned = [...pods.ownedBy(uid).values()].filter((pod) => pod.stored.template !== '');
      const nameHolders: PodRecord[] = [];
      const result = reconcile({
        workload,
        pods: owned,
        templates: templatesOf.get(uid) ?? new Map(),
        memory,
        nowMs: performance.now(),
        start: (revision, slots) => startPods({ workload, memory, nameHolders }, revision, slots),
      });
      return withPodsHealth(result as ReconcileResult<typeof workload>, owned, nameHolders);
    },
  });

  function remember(memory: WorkloadMemory, next: PodRecord | undefined, previous: PodRecord | undefined): void {
    if (previous && previous.metadata.uid !== next?.metadata.uid) {
      memory.readyAtMs.delete(previous.metadata.uid);
      retainNodeFor(previous, Number(own(previous.metadata.annotations, RETAIN_NODE_ANNOTATION)), memory);
    }
    if (next && isReady(next.status) && !isReady(previous?.status)) {
      memory.readyAtMs.set(next.metadata.uid, performance.now());
    }
  }

  function requeueOwnerOf({ metadata }: PodRecord, atLeastMs = 0): void {
    const owner = controllerOf(metadata);
    if (owner?.kind !== kind.name) return;
    const gatherMs = Math.min(GATHER.maxMs, GATHER.minMs + pods.ownedBy(owner.uid).size * GATHER.perPodMs);
    queue.addAfter(`${metadata.namespace}/${owner.name}`, Math.max(gatherMs, atLeastMs));
  }

  for (const [key, template] of pods.templates) indexTemplate(key, template);
  pods.onTemplateChange(indexTemplate, term.signal);
  pods.onChange((_key, next, previous) => {
    const memory = memories.get(controllerOf(metaOf(next ?? previous ?? {}))?.uid ?? '');
    if (memory) remember(memory, next, previous);
    const wasOnlyBound = next?.entry === previous?.entry && next?.status === previous?.status;
    if (next) requeueOwnerOf(next, wasOnlyBound ? AFTER_BIND_MS : 0);
    // The previous owner is queued too, since a pod that changed owners leaves a gap.
    if (previous && previous.metadata !== next?.metadata) requeueOwnerOf(previous);
  }, term.signal);
  context.informer(kind).onChange((_key, next, previous) => {
    if (previous && metaOf(previous).uid !== next?.metadata?.uid) memories.delete(metaOf(previous).uid);
  }, term.signal);
  return queue;
}
