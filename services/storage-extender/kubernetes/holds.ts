import { addTo, getOrAdd } from '../../../libs/basics/collections/maps.ts';
import type { VolumeNeed } from '../../../libs/decisions/placement/disks/request.ts';
import type { PoolChoice } from '../../../libs/decisions/placement/disks/search.ts';
import { freeIn, type NodeSpace, type PoolSpace } from '../../../libs/decisions/placement/disks/space.ts';

/** Where a pod's volumes would go on each node that passed the filter. */
export type PoolChoicesByNode = ReadonlyMap<string, readonly PoolChoice[]>;

/**
 * kube-scheduler filters the next pod before the extender learns where the last pod went. Until then a hold charges the
 * last pod to every node that it might have been given.
 */
export interface DiskHolds {
  add(pod: string, needs: readonly VolumeNeed[], choicesByNode: PoolChoicesByNode): void;
  release(pod: string): void;
  /** Notes that a volume has a node, or will never need one. A hold ends when its last volume is settled. */
  settle(need: string): void;
  choiceOf(need: string, node: string): PoolChoice | undefined;
  /** The node's space with the holds charged. Returns `space` itself when nothing is held there. */
  charged(space: NodeSpace): NodeSpace;
  size(): number;
}

interface Hold {
  readonly pod: string;
  readonly open: Set<string>;
  readonly choicesByNode: PoolChoicesByNode;
  readonly expiry: NodeJS.Timeout;
}

export function createHolds({ lifetimeMs, onRelease }: { lifetimeMs: number; onRelease(): void }): DiskHolds {
  const byPod = new Map<string, Hold>();
  const byNeed = new Map<string, Hold>();
  /** Held bytes by node and pool, so that filtering a node costs the same however many pods are held. */
  const totals = new Map<string, Map<string, number>>();

  function count(choicesByNode: PoolChoicesByNode, sign: 1 | -1): void {
    for (const [node, choices] of choicesByNode) {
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
    count(hold.choicesByNode, -1);
    onRelease();
  }

  return {
    release,
    add(pod, needs, choicesByNode) {
      release(pod);
      const expiry = setTimeout(release, lifetimeMs, pod).unref();
      const hold = { pod, choicesByNode, expiry, open: new Set(needs.map(({ id }) => id)) };
      byPod.set(pod, hold);
      for (const need of hold.open) byNeed.set(need, hold);
      count(choicesByNode, 1);
    },
    settle(need) {
      const hold = byNeed.get(need);
      byNeed.delete(need);
      if (hold?.open.delete(need) && hold.open.size === 0) release(hold.pod);
    },
    choiceOf(need, node) {
      const choices = byNeed.get(need)?.choicesByNode.get(node);
      return choices?.find((choice) => choice.need.id === need);
    },
    charged(space) {
      const held = totals.get(space.node);
      if (!held?.size) return space;
      const heldIn = ({ name }: PoolSpace): number => held.get(name) ?? 0;
      // A volume whose pool has filled since will go to an unknown pool of that type, so all of them are charged.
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
