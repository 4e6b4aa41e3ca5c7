import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { feasibleNodes, node, pod, replicas, run, schedulerOn } from '../placement.fixture.ts';
import { chooseNode } from '../ranking/choose-node.ts';
import { compilePattern } from './patterns.ts';
import { checkConstraints } from './validate.ts';

const { cases } = JSON.parse(readFileSync(new URL('../../../../test/cases/constraints.json', import.meta.url), 'utf8'));
const ENDED = ['Finished', 'Failed', 'Killed', 'Error'];

/** A case writes tolerations as rules; a manifest has a field for them. */
function specOf({ allOf, nodeSelector = {} }) {
  const isToleration = ({ op }) => op === 'TOLERATION';
  return {
    nodeSelector,
    tolerations: allOf
      .flatMap(({ anyOf }) => anyOf.filter(isToleration))
      .map(({ attribute, value }) => ({ key: attribute, value })),
    constraints: allOf
      .filter(({ anyOf }) => anyOf.length === 0 || !anyOf.every(isToleration))
      .map(({ anyOf }) => ({ anyOf: anyOf.filter((rule) => !isToleration(rule)) })),
  };
}

describe('the model-labelled cases', () => {
  test.each(cases)('$id: $about', ({ app, nodes, pods, constraint, eligible, invalid = false }) => {
    const replaced = pods.findIndex(({ beingReplaced }) => beingReplaced);
    const replaces = replaced < 0 ? '' : `${app.name}-${replaced}`;
    const subject = pod(app.name, { namespace: app.namespace, spec: specOf(constraint), replaces });
    expect(checkConstraints(subject.spec.constraints).length > 0).toBe(invalid);
    if (invalid) return;

    const { state } = schedulerOn(
      nodes.map(({ name, labels, taints = {} }) => {
        const spec = { taints: Object.entries(taints).map(([key, value]) => ({ key, value, effect: 'NoSchedule' })) };
        return node(name, { labels, spec });
      }),
    );
    for (const [index, { app: owner, namespace, labels = {}, state: phase, node: at }] of pods.entries()) {
      if (!ENDED.includes(phase)) state.place(pod(`${owner}-${index}`, { namespace, labels }), at);
    }
    expect(feasibleNodes(state, subject)).toEqual(eligible.toSorted());

    // Taking away each choice in turn shows every node that placing itself would use.
    const chosen: string[] = [];
    for (let nodeState = chooseNode(state, subject); nodeState; nodeState = chooseNode(state, subject)) {
      chosen.push(nodeState.node.name);
      state.setNode({ ...nodeState.node, cordoned: true });
    }
    expect(chosen.sort()).toEqual(eligible.toSorted());
  });
});

test.each([
  [{ attribute: 'a', op: 'UNIQUE', value: 1 }, '[0].value'],
  [{ attribute: 'a', op: 'MAXPER', value: 1.5 }, '[0].value'],
  [{ attribute: 'a', op: 'GREATER', value: '8' }, '[0].value'],
  [{ attribute: 'a', op: 'CLUSTER', value: ['a', 1] }, '[0].value'],
  [{ attribute: 'a', op: 'GROUPBY', value: 'a' }, '[0].value'],
  [{ attribute: 'a', op: 'LIKE', value: 'a'.repeat(257) }, '[0].value'],
  [{ attribute: 'a', op: 'LIKE', value: '(.?){900}' }, '[0].value'],
  [{ op: 'EXCLUDE', value: ['tier'] }, '[0].value'],
  [{ op: 'UNIQUE' }, '[0].attribute'],
  [{ attribute: 'a', op: 'TOLERATION', value: 'b' }, '[0].op'],
  [{ op: 'UNIQUE', anyOf: [{ attribute: 'a', op: 'UNIQUE' }] }, '[0].anyOf'],
  [{ anyOf: [{ anyOf: [{ attribute: 'a', op: 'UNIQUE' }] }] }, '[0].anyOf[0].anyOf'],
])('%j is refused at %s', (constraint, field) => {
  const { spec } = pod('web', { spec: { constraints: [constraint] } });
  expect(checkConstraints(spec.constraints).map((problem) => problem.field)).toEqual([field]);
});

test.each([
  ['a\\*', 'a*', true],
  ['a\\*', 'ab', false],
  ['*[!a-c]', 'xd', true],
  ['*[!a-c]', 'xb', false],
  ['*.1', 'ax1', false],
  ['a/*', 'a/b/c', true],
  ['*[', 'a[', true],
  ['n1|n2', 'n10', false],
  ['(a+)+$', `${'a'.repeat(250)}!`, false],
  [`${'*a'.repeat(100)}b`, 'a'.repeat(250), false],
])('pattern %#: a value matches whole, and never by backtracking', (pattern, value, matches) => {
  expect(compilePattern(pattern)(value)).toBe(matches);
});

test('a label named like a property of every object is only a label', () => {
  const { state } = schedulerOn([node('n1'), node('n2', { labels: { constructor: 'x' } })]);
  const constraints = [{ attribute: 'constructor', op: 'UNIQUE' }];
  expect(feasibleNodes(state, pod('web', { spec: { constraints } }))).toEqual(['n2']);
});

test('UNIQUE holds across revisions, and a stopping pod counts until it has exited', () => {
  const spec = { constraints: [{ attribute: 'hostname', op: 'UNIQUE' }] };
  const scheduler = schedulerOn([node('n1'), node('n2'), node('n3')]);
  const old = replicas('web', 2, { spec, requests: { cpu: '1' } });
  run(scheduler, old);
  scheduler.markBound({ ...old[0], terminating: true }, 'n1');

  const updated = [2, 3].map((index) => pod(`web-${index}`, { spec, requests: { cpu: '2' } }));
  expect(run(scheduler, updated).bound).toEqual({ 'web-2': 'n3' });
  scheduler.forget('web-0');
  expect(run(scheduler).bound).toEqual({ 'web-3': 'n1' });
});

test("counts follow a node's current labels", () => {
  const scheduler = schedulerOn(['n1', 'n2'].map((name) => node(name, { labels: { rack: 'a' } })));
  const pods = replicas('web', 2, { spec: { constraints: [{ attribute: 'rack', op: 'UNIQUE' }] } });
  expect(run(scheduler, pods).bound).toEqual({ 'web-0': 'n1' });
  scheduler.state.setNode(node('n1', { labels: { rack: 'b' } }));
  scheduler.noteChange();
  expect(run(scheduler).bound).toEqual({ 'web-1': 'n2' });
});
