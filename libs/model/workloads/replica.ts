/** A pod, as far as a workload's decisions depend on it. */
export interface Replica {
  readonly name: string;
  readonly uid: string;
  /** The hash of its template. */
  readonly revision: string;
  /** Empty until it is bound. */
  readonly node: string;
  readonly ready: boolean;
  /** Ready for at least minReadySeconds. */
  readonly available: boolean;
  readonly stopping: boolean;
  /** Its node is silent, so it would not act on a request to stop. */
  readonly unreachable: boolean;
  /** Due for a replacement, and kept until that is ready: its node is lost or being drained. */
  readonly leaving: boolean;
  /** The uid of the pod it was made to replace, or empty. */
  readonly replaces: string;
  readonly createdAt: string;
}

function progress({ node, ready, available }: Replica): number {
  return Number(node !== '') + Number(ready) + Number(available);
}

/** Sorted by which to stop first: unplaced pods, then those not ready or not available, then the youngest. */
export function inRemovalOrder<Pod extends Replica>(pods: readonly Pod[]): Pod[] {
  const byText = (left: string, right: string): number => Number(left > right) - Number(left < right);
  return pods.toSorted(
    (left, right) =>
      progress(left) - progress(right) || byText(right.createdAt, left.createdAt) || byText(right.name, left.name),
  );
}

export function countOf<Item>(items: Iterable<Item>, test: (item: Item) => boolean): number {
  let count = 0;
  for (const item of items) if (test(item)) count++;
  return count;
}
