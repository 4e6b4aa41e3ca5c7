import { expect, test } from 'vitest';
import { node, pod } from '../placement.fixture.ts';
import { Scheduler } from '../scheduler.ts';
import { ClusterState } from '../state/cluster-state.ts';
import { previewDrain } from './drain.ts';
import { firstNodeFor, whileRelocated } from './relocation.ts';

const spec = { constraints: [{ attribute: 'rack', op: 'UNIQUE' }] };

/** Nodes of four CPUs. n3 and n4 share a rack. */
function fleetWith(placements: Record<string, ReturnType<typeof pod>[]>): ClusterState {
  const state = new ClusterState();
  for (const [name, rack] of Object.entries({ n1: 'a', n2: 'b', n3: 'c', n4: 'c' }))
    state.setNode(node(name, { labels: { rack } }));
  for (const [name, pods] of Object.entries(placements)) for (const each of pods) state.place(each, name);
  return state;
}

const layoutOf = ({ nodes }: ClusterState) =>
  [...nodes].map(([name, { pods, used }]) => ({ name, pods: pods.size, cpu: used.get('cpu') ?? 0 }));

function drained(input: Parameters<typeof previewDrain>[0]) {
  const steps = previewDrain(input);
  for (;;) {
    const step = steps.next();
    if (step.done) return step.value;
  }
}

test('a replica that is moving takes its new rack and frees its old one, and the fleet is left as it was', () => {
  const [first, second] = ['db-0', 'db-1'].map((name) => pod(name, { spec, requests: { cpu: '1' } }));
  const state = fleetWith({ n1: [first], n2: [second] });
  const before = layoutOf(state);
  const choose = () => firstNodeFor(state, [second], ['n4', 'n1']);
  expect(choose()).toEqual({ node: 'n4' });
  expect(whileRelocated(state, [{ pod: first, node: 'n3' }], choose)).toEqual({ node: 'n1' });
  expect(layoutOf(state)).toEqual(before);
  expect(state.placed.get(second.uid)?.pod).toBe(second);
});

test("a drain's preview counts a replacement that has started once", () => {
  const old = pod('web-0', { requests: { cpu: '3' } });
  const filler = (name: string) => [pod(name, { requests: { cpu: '4' } })];
  const started = pod('web-1', { requests: { cpu: '3' }, replaces: old.uid });
  const state = fleetWith({ n1: [old], n2: [started], n3: filler('a'), n4: filler('b') });
  const preview = drained({ scheduler: new Scheduler(state), node: 'n1', leaving: [old], relocations: [] });
  expect(preview).toEqual({ 'default/web-0': { node: 'n2' } });
});

test("a drain's preview lets a pod preempt, as its replacement would", () => {
  const [urgent, usual] = [100, 0].map((priority) => pod(`p${priority}`, { requests: { cpu: '2' }, priority }));
  const filler = (name: string, priority: number) => [pod(name, { requests: { cpu: '4' }, priority })];
  const half = (name: string, priority: number) => pod(name, { requests: { cpu: '2' }, priority });
  const state = fleetWith({
    n1: [urgent, usual],
    n2: [half('a', 50), half('b', 200)],
    n3: filler('c', 200),
    n4: filler('d', 200),
  });
  expect(drained({ scheduler: new Scheduler(state), node: 'n1', leaving: [urgent, usual], relocations: [] })).toEqual({
    'default/p100': { node: 'n2' },
    'default/p0': { blocker: expect.stringContaining('3 with too little cpu') },
  });
});
