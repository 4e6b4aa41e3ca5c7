import type { Assignment } from '../assignment/assign.ts';
import { countReasons, describeWait } from '../explain/node-fit.ts';
import { NEW_POD, type PlacementPod } from '../pod.ts';
import type { Scheduler } from '../scheduler.ts';
import { PreviewCluster } from './preview-cluster.ts';

export interface DrainPreviewInput {
  /** A scratch copy, which the preview modifies. */
  readonly scheduler: Scheduler;
  readonly node: string;
  /** The pods that the drain stops and that their workloads replace. */
  readonly leaving: readonly PlacementPod[];
  /** The pods that move with their volumes, and so already have a destination. */
  readonly relocations: readonly Assignment[];
}

/** For each leaving pod, by key: where its replacement would run, or why it would wait. */
export type DrainPreview = Record<string, { node: string } | { blocker: string }>;

/** Simulates a drain on the real scheduler. It yields often, so that the caller can interleave other work. */
export function* previewDrain(input: DrainPreviewInput): Generator<void, DrainPreview> {
  const { scheduler, node, leaving, relocations } = input;
  const { state, queue } = scheduler;
  const nodeState = state.nodes.get(node);
  if (nodeState) state.setNode({ ...nodeState.node, cordoned: true });
  for (const relocation of relocations) scheduler.markBound(relocation.pod, relocation.node);
  const pods = [...state.placed.values(), ...queue.waiters.values()].map(({ pod }) => pod);
  const exiting = pods.filter(({ terminating }) => terminating).map((pod) => ({ pod, createdAt: '' }));
  const cluster = new PreviewCluster(scheduler, exiting);
  // A drain that is under way has started some replacements already.
  const started = new Map(pods.map((pod) => [pod.replaces, pod]));
  const replacements = leaving.map((pod) => {
    const replacement = started.get(pod.uid) ?? { ...pod, ...NEW_POD, uid: `after ${pod.uid}` };
    scheduler.forget(pod.uid);
    if (!started.has(pod.uid)) cluster.start(replacement);
    return { key: pod.key, replacement };
  });
  do yield* cluster.place();
  while (cluster.finishTransitions());

  const preview: DrainPreview = {};
  for (const { key, replacement } of replacements) {
    const next = cluster.nodeOf(replacement);
    const obstacle = queue.waiters.get(replacement.uid)?.group?.obstacle;
    preview[key] = next
      ? { node: next }
      : { blocker: `no other node can take it: ${describeWait(countReasons(state, replacement), obstacle)}` };
    yield;
  }
  return preview;
}
