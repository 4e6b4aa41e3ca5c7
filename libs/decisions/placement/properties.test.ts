import fc from 'fast-check';
import { expect, test } from 'vitest';
import { countReasons } from './explain/node-fit.ts';
import {
  engineNode,
  enginePod,
  isAllowed,
  type Machine,
  type Resident,
  rank,
  someNode,
  someTemplate,
} from './naive.fixture.ts';
import { feasibleNodes, run, schedulerOn } from './placement.fixture.ts';
import type { PlacementPod } from './pod.ts';
import { chooseNode } from './ranking/choose-node.ts';

const SEED = 20_260_101;
const RUNS = 90;
const machines = fc
  .array(someNode, { minLength: 2, maxLength: 9 })
  .map((all): Machine[] => all.map((each, index) => ({ ...each, name: `n${index}` })));
const templates = fc.array(someTemplate, { minLength: 1, maxLength: 5 });
const pick = fc.nat(1_000);
const steps = <Step>(step: fc.Arbitrary<Step>) => fc.array(step, { minLength: 10, maxLength: 50, size: 'max' });
const named = (pod: PlacementPod, uid: string): PlacementPod => ({ ...pod, uid, key: `${pod.namespace}/${uid}` });

test('each choice is the one that judging and scoring every node would make, as pods and nodes change', () => {
  const step = fc.oneof(
    { weight: 8, arbitrary: fc.record({ add: pick }) },
    { weight: 2, arbitrary: fc.record({ remove: pick }) },
    { weight: 1, arbitrary: fc.record({ change: pick, to: someNode }) },
  );
  const seen = { placed: 0, pending: 0 };
  const property = fc.property(machines, templates, steps(step), (given, kinds, history) => {
    const all = given.map((each) => ({ ...each }));
    const { state } = schedulerOn(all.map(engineNode));
    const pods = kinds.map(enginePod);
    const residents: (Resident & { uid: string })[] = [];
    for (const [time, event] of history.entries()) {
      if ('change' in event) state.setNode(engineNode(Object.assign(all[event.change % all.length], event.to)));
      else if ('remove' in event) state.remove(residents.splice(event.remove % residents.length, 1)[0]?.uid);
      else {
        const [template, pod] = [kinds[event.add % kinds.length], named(pods[event.add % kinds.length], `p${time}`)];
        const ranked = rank(template, all, residents);
        expect(chooseNode(state, pod)?.node.name).toBe(ranked[0]?.name);
        expect(feasibleNodes(state, pod)).toEqual(ranked.map(({ name }) => name).sort());
        expect(countReasons(state, pod).reduce((sum, { nodes }) => sum + nodes, 0)).toBe(all.length);
        seen[ranked[0] ? 'placed' : 'pending']++;
        if (ranked[0] === undefined) continue;
        state.place(pod, ranked[0].name);
        residents.push({ template, on: ranked[0], uid: pod.uid });
      }
    }
  });
  fc.assert(property, { seed: SEED, numRuns: RUNS });
  expect(Math.min(seen.placed, seen.pending)).toBeGreaterThan(500);
});

test('with priorities and gangs, no node is overbooked, no gang is split and no pod that fits is left waiting', () => {
  const traits = fc.array(fc.record({ priority: fc.constantFrom(0, 0, 1, 2), gang: fc.constantFrom(0, 0, 0, 3) }), {
    minLength: 5,
    maxLength: 5,
  });
  const step = fc.record({ kind: pick, count: fc.integer({ min: 1, max: 3 }), remove: fc.option(pick, { freq: 2 }) });
  const seen = { victims: 0, gangs: 0 };
  const property = fc.property(machines, templates, traits, steps(step), (all, kinds, extras, history) => {
    const scheduler = schedulerOn(all.map(engineNode));
    const pods = kinds.map(enginePod).map((pod, index) => {
      const { priority, gang } = extras[index];
      return {
        ...pod,
        priority,
        spec: { ...pod.spec, gang: gang ? { name: `g${index}`, minMembers: gang } : undefined },
      };
    });
    const kindOf = (uid: string) => Number(uid.split('.')[0]);
    const residents = new Map<string, Resident>();
    const allowed = (uid: string, on: Machine) => isAllowed(kinds[kindOf(uid)], on, all, [...residents.values()]);
    const leave = (uid: string) => residents.delete(uid) && scheduler.forget(uid);

    for (const [time, { kind, count, remove }] of history.entries()) {
      if (remove !== null) leave([...residents.keys()][remove % residents.size]);
      const index = kind % kinds.length;
      for (let copy = 0; copy < count; copy++) scheduler.submit(named(pods[index], `${index}.${time}.${copy}`));
      for (let stopping = ['']; stopping.length > 0; ) {
        for (const uid of stopping.splice(0)) leave(uid);
        let decisions = 0;
        for (const { binds, preemptions } of scheduler.scheduleAll()) {
          if (++decisions > 5_000) throw new Error('the scheduler never comes to rest');
          // Held room and stopping victims bend counts for a while, so only capacity can be judged then.
          const isCalm = stopping.length === 0 && scheduler.state.placed.size === residents.size + binds.length;
          for (const { pod, node } of binds) {
            const on = all.find(({ name }) => name === node);
            const { cpu, memory, gpu, port } = kinds[kindOf(pod.uid)];
            const bare = { cpu, memory, gpu, port, tolerant: true };
            expect(isCalm ? allowed(pod.uid, on) : isAllowed(bare, on, all, [...residents.values()])).toBe(true);
            residents.set(pod.uid, { template: kinds[kindOf(pod.uid)], on });
          }
          if (binds[0]?.pod.spec.gang) {
            const members = [...residents.keys()].filter((uid) => kindOf(uid) === kindOf(binds[0].pod.uid));
            expect(members.length).toBeGreaterThanOrEqual(3);
            seen.gangs++;
          }
          for (const { pod, victims } of preemptions) {
            for (const victim of victims) expect(victim.priority).toBeLessThan(pod.priority);
            stopping.push(...victims.map(({ uid }) => uid));
            seen.victims += victims.length;
          }
        }
      }
      expect([...scheduler.state.placed.keys()].sort()).toEqual([...residents.keys()].sort());
      for (const { pod } of scheduler.queue.waiters.values()) {
        if (!pod.spec.gang) expect(all.filter((on) => allowed(pod.uid, on))).toEqual([]);
      }
    }
  });
  fc.assert(property, { seed: SEED, numRuns: RUNS });
  expect(Math.min(seen.victims, seen.gangs)).toBeGreaterThan(50);
});

test("placement depends neither on pods' names nor on the order in which nodes joined", () => {
  const property = fc.property(machines, templates, steps(pick), (all, kinds, order) => {
    const place = (nodes: Machine[], nameOf: (index: number) => string) => {
      const pods = order.map((kind, index) => named(enginePod(kinds[kind % kinds.length]), nameOf(index)));
      const { bound } = run(schedulerOn(nodes.map(engineNode)), pods);
      return pods.map(({ uid }) => bound[uid]);
    };
    expect(place(all.toReversed(), (index) => `z${1_000 - index}`)).toEqual(place(all, (index) => `a${index}`));
  });
  fc.assert(property, { seed: SEED, numRuns: RUNS / 3 });
});
