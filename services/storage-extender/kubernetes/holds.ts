import { getOrAdd } from '../../../libs/basics/collections/maps.ts';
import type { VolumeNeed } from '../../../libs/decisions/placement/disks/request.ts';
import type { PoolChoice } from '../../../libs/decisions/placement/disks/search.ts';
import { freeIn, type NodeSpace, type PoolSpace } from '../../../libs/decisions/placement/disks/space.ts';
import { addTo } from '../../../libs/decisions/placement/state/node-state.ts';

/** Where a pod's volumes would go on each node that it was let onto. */
export type Plans = ReadonlyMap<string, readonly PoolChoice[]>;

/**
 * kube-scheduler filters the next pod before we hear where the last one went. Until we do, that one is charged to
 * every node that it might have been given.
 */
export interface Holds {
  add(pod: string, needs: readonly VolumeNeed[], plans: Plans): void;
  release(pod: string): void;
  /** The volume has a node, or will never need one. A hold ends with its last volume. */
  settle(need: string): void;
  planOf(need: string, node: string): PoolChoice | undefined;
  /** The same object when nothing is held on the node. */
  charged(space: NodeSpace): NodeSpace;
  size(): number;
}

interface Hold {
  readonly pod: string;
  readonly open: Set<string>;
  readonly plans: Plans;
  readonly expiry: NodeJS.Timeout;
}

export function createHolds({ lifetimeMs, onRelease }: { lifetimeMs: number; onRelease(): void }): Holds {
  const byPod = new Map<string, Hold>();
  const byNeed = new Map<string, Hold>();
  /** Bytes by node and pool, so that judging a node costs the same however many pods are held. */
  const totals = new Map<string, Map<string, number>>();

  function count(plans: Plans, sign: 1 | -1): void {
    for (const [node, choices] of plans) {
      const held = getOrAdd(totals, node, () => new Map<string, number>());
      for (const { pool, bytes } of choices) addTo(held, pool.name, sign * bytes);
    }
  }

  function release(pod: string): void {
    const hold = byPod.get(pod);
    if (hold === undefined) return;
    byPod.delete(pod);
    for (const need of hold.open) if (byNeed.get(need) === hold) byNeed.delete(need);
    clearTimeout(hold.expiry);
    count(hold.plans, -1);
    onRelease();
  }

  return {
    release,
    add(pod, needs, plans) {
      release(pod);
      const expiry = setTimeout(release, lifetimeMs, pod).unref();
      const hold = { pod, plans, expiry, open: new Set(needs.map(({ id }) => id)) };
      byPod.set(pod, hold);
      for (const need of hold.open) byNeed.set(need, hold);
      count(plans, 1);
    },
    settle(need) {
      const hold = byNeed.get(need);
      byNeed.delete(need);
      if (hold?.open.delete(need) && hold.open.size === 0) release(hold.pod);
    },
    planOf: (need, node) =>
      byNeed
        .get(need)
        ?.plans.get(node)
        ?.find((choice) => choice.need.id === need),
    charged(space) {
      const held = totals.get(space.node);
      if (!held?.size) return space;
      const heldIn = ({ name }: PoolSpace): number => held.get(name) ?? 0;
      // What was planned for a pool that has filled since will go to another of its type, and nobody knows which.
      const displaced = new Map<string, number>();
      for (const pool of space.pools) if (heldIn(pool) > freeIn(pool)) addTo(displaced, pool.type, heldIn(pool));
      const pools = space.pools.map((pool) => {
        const { type, name, bytes, media, used } = pool;
        return { type, name, bytes, media, used: used + heldIn(pool) + (displaced.get(type) ?? 0) };
      });
      return { node: space.node, spdk: space.spdk, growth: space.growth, pools };
    },
    size: () => byPod.size,
  };
}
