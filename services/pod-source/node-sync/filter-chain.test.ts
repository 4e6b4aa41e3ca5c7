import { expect, test } from 'vitest';
import { MIRROR_ANNOTATION, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { podRecord } from '../pods.fixture.ts';
import { buildChain, type EnvOverlay, overlayFilter, type PodFilter, runFilters } from './filter-chain.ts';
import { createRegistry, registeredFilter } from './pod-registry.ts';

const variables = (...pairs: string[]): EnvOverlay =>
  pairs.map((pair) => ({ name: pair[0] ?? '', value: pair.slice(2) }));
const envOf = (pod: PodRecord | undefined) => pod?.spec.containers[0]?.env.map(({ name, value }) => `${name}=${value}`);
const withContainers = (...containers: object[]) => ({ spec: { containers } });

function node(overlays: EnvOverlay[] = []) {
  const events: string[] = [];
  const registry = createRegistry((event, pod) => events.push(`${event} ${pod.metadata.uid}`));
  const chain = buildChain(overlays, registeredFilter(registry));
  return { events, registry, pass: (...pods: PodRecord[]) => runFilters(chain, pods) };
}

test('hooks run in chain order, and the first filter to accept hides the pod from the rest', () => {
  const steps: string[] = [];
  const filter = (name: string, accepts: string): PodFilter => ({
    before: (count) => void steps.push(`${name} before ${count}`),
    evaluate(pod) {
      steps.push(`${name} sees ${pod.metadata.name}`);
      return { accepted: pod.metadata.name === accepts, pod };
    },
    after: () => void steps.push(`${name} after`),
  });
  const accepted = runFilters(
    [filter('1', 'a'), filter('2', 'b')],
    ['a', 'b', 'c'].map((name) => podRecord(name)),
  );
  expect(accepted.map((pod) => pod.metadata.name)).toEqual(['a', 'b']);
  expect(steps.join(', ')).toBe(
    '1 before 3, 2 before 3, 1 sees a, 1 sees b, 2 sees b, 1 sees c, 2 sees c, 1 after, 2 after',
  );
});

test('a snapshot is sorted by namespace, then name', () => {
  const pods = [
    podRecord('a', { namespace: 'x-y' }),
    podRecord('c', { namespace: 'x' }),
    podRecord('b', { namespace: 'x' }),
  ];
  expect(runFilters([(pod) => ({ accepted: true, pod })], pods).map(({ key }) => key)).toEqual(['x/b', 'x/c', 'x-y/a']);
});

test('an overlay replaces in place, appends in its own order, is idempotent and leaves the original alone', () => {
  const env = [{ name: 'A', valueFrom: { fieldRef: { fieldPath: 'metadata.name' } } }, ...variables('B=mine')];
  const original = podRecord('a', withContainers({ name: 'main', env }));
  const overlay = overlayFilter(variables('Z=1', 'A=1', 'Y=1', 'A=2'));
  const once = overlay(original);
  expect([once.accepted, envOf(once.pod)]).toEqual([false, ['A=2', 'B=mine', 'Z=1', 'Y=1']]);
  expect(once.pod.spec.containers[0]?.env[0]?.valueFrom).toBeUndefined();
  expect(overlay(once.pod).pod).toEqual(once.pod);
  expect(envOf(original)).toEqual(['A=', 'B=mine']);
});

test('the overlay configured first wins, and mirror pods get it without being registered', () => {
  const { pass, events } = node([variables('A=first'), variables('A=second', 'B=second')]);
  const [mirror, ...rest] = pass(podRecord('m', { annotations: { [MIRROR_ANNOTATION]: '' } }), podRecord('unknown'));
  expect([envOf(mirror), rest, events]).toEqual([['A=first', 'B=second'], [], []]);
});

test('the registry reports a bind once, and tells a pod from its namesake', () => {
  const { pass, events, registry } = node();
  const first = podRecord('a', { uid: 'first' });
  registry.bind(first);
  registry.bind(first);
  pass(first);
  pass(podRecord('a', { uid: 'first' }, 2n));
  const second = podRecord('a', { uid: 'second' }, 3n);
  registry.bind(second);
  pass(second);
  expect(events).toEqual(['bound first', 'bound second']);
  expect(registry.update(first)).toBeUndefined();
});

test('an update gets back the ports it was bound with, matched by container name', () => {
  const { pass, registry } = node();
  registry.bind(
    podRecord('a', withContainers({ name: 'x', ports: [{ hostPort: 1 }] }, { name: 'y', ports: [{ hostPort: 2 }] })),
  );
  const [pod] = pass(podRecord('a', withContainers({ name: 'y' }, { name: 'x', ports: [{ hostPort: 9 }] }), 2n));
  expect(pod?.spec.containers.map(({ ports }) => ports[0]?.hostPort)).toEqual([2, 1]);
});

test('a pod with other containers than it was bound with is left out', () => {
  const { pass, events, registry } = node();
  registry.bind(podRecord('a'));
  expect(pass(podRecord('a', withContainers({ name: 'other' }), 2n))).toEqual([]);
  expect(events).toEqual(['bound a', 'incompatible a']);
});
