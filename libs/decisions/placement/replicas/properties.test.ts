import fc from 'fast-check';
import { expect, test } from 'vitest';
import { run } from '../placement.fixture.ts';
import { claimOf, fleet, nodesOfPod, usedByNode, using } from './replicas.fixture.ts';

const nodes = fc.array(
  fc.record({
    gib: fc.integer({ min: 2, max: 24 }),
    rack: fc.constantFrom('a', 'b', 'c'),
    replicates: fc.nat(5).map(Boolean),
  }),
  { minLength: 2, maxLength: 7 },
);
const claim = fc.record({ gib: fc.integer({ min: 1, max: 3 }), copies: fc.integer({ min: 1, max: 3 }) });
const pods = fc.array(
  fc.record({ claims: fc.array(claim, { minLength: 1, maxLength: 2 }), isRefused: fc.nat(4).map((n) => n === 0) }),
  {
    minLength: 1,
    maxLength: 10,
  },
);

/** What the copy at this position takes, where the primary one is at 0. */
const chargeAt = (position: number, claims: { gib: number; copies: number }[]): number =>
  claims.reduce((sum, { gib, copies }) => sum + (copies > position ? gib * (copies > 1 ? 2 : 1) : 0), 0);

test('no disk is overbooked, copies are as far apart as room allows, and a pod waits only if nothing fits', () => {
  const seen = { placed: 0, waiting: 0, sharingRacks: 0 };
  const property = fc.property(nodes, pods, (nodeSketches, podSketches) => {
    const all = nodeSketches.map((sketch, index) => ({ ...sketch, name: `n${index}`, used: 0 }));
    const scheduler = fleet(
      Object.fromEntries(
        all.map(({ name, gib, rack, replicates }) => [
          name,
          { disk: `${gib}Gi`, labels: { rack }, status: { replicates } },
        ]),
      ),
    );
    for (const [index, { claims, isRefused }] of podSketches.entries()) {
      const names = claims.map((_, position) => `c${index}-${position}`);
      for (const [position, { gib, copies }] of claims.entries())
        scheduler.state.disks.set(claimOf(names[position], `${gib}Gi`, `copies${copies}`));
      const copies = Math.max(...claims.map((each) => each.copies));
      const candidates = (taken: typeof all) =>
        all.filter(
          (node) =>
            !taken.includes(node) &&
            (node.replicates || copies === 1) &&
            node.gib - node.used >= chargeAt(taken.length, claims),
        );
      const canFinish = (taken: typeof all): boolean =>
        taken.length === copies || candidates(taken).some((node) => canFinish([...taken, node]));

      const uid = `p${index}`;
      run(scheduler, [using(uid, names)]);
      const chosen = nodesOfPod(scheduler, uid).map((name) => all.find((node) => node.name === name));
      expect(chosen).toHaveLength(canFinish([]) ? copies : 0);
      for (const [position, node] of chosen.entries()) {
        const taken = chosen.slice(0, position);
        const sharing = ({ rack }) => taken.filter((other) => other.rack === rack).length;
        expect(candidates(taken)).toContain(node);
        expect(sharing(node)).toBe(Math.min(...candidates(taken).map(sharing)));
        seen.sharingRacks += sharing(node);
      }
      seen[chosen.length > 0 ? 'placed' : 'waiting']++;
      if (isRefused || chosen.length === 0) scheduler.forget(uid);
      else for (const [position, node] of chosen.entries()) node.used += chargeAt(position, claims);
      expect(usedByNode(scheduler)).toEqual(Object.fromEntries(all.map(({ name, used }) => [name, used])));
    }
  });
  fc.assert(property, { seed: 7, numRuns: 80 });
  expect(Math.min(...Object.values(seen))).toBeGreaterThan(10);
});
