import { expect, test } from 'vitest';
import { node, pod, schedulerOn } from '../placement.fixture.ts';
import { explainWait } from './why.ts';

const labels = { 'berth/app': 'shop', 'berth/process': 'web' };
const constraints = [{ attribute: 'hostname', op: 'CLUSTER', value: 'n1' }];
const requests = { memory: '2Gi' };
const REBUILD = 'run "berth app deploy -a shop -n default" in its code, to build it on another node';
const why = (nodes: ReturnType<typeof node>[], waiting: ReturnType<typeof pod>) =>
  explainWait(schedulerOn(nodes).state, waiting);

test.each([
  ['gone', [], REBUILD],
  [
    'cordoned',
    [node('n1', { spec: { unschedulable: true } })],
    `run "berth node uncordon n1"; it would then fit on n1; or ${REBUILD}`,
  ],
  [
    'tainted',
    [node('n1', { spec: { taints: [{ key: 'k', effect: 'NoSchedule' }] } })],
    'remove the taint k:NoSchedule from n1',
  ],
  ['full', [node('n1', { size: { memory: '1Gi' } })], 'free 1 GiB of memory on n1 (or give the app a smaller plan)'],
])("when the node with an app's image is %s, its owner is told what they can do", (_state, nodes, advice) => {
  const answer = why([...nodes, node('n2')], pod('shop-web-1', { labels, requests, spec: { constraints } }));
  expect(answer.advice).toContain(advice);
  expect(answer.message).toContain("1 other than n1, which alone has the app's image");
  expect(JSON.stringify(answer)).not.toMatch(/drop|CLUSTER|tolerate |lower/);
});

test("an add-on's owner is not told to edit its pod, and a pod's own author is", () => {
  const small = [node('n1', { size: { memory: '1Gi' } })];
  expect(why(small, pod('db-0', { labels: { 'berth/addon': 'db' }, requests })).advice).toContain(
    'the add-on a smaller plan',
  );
  expect(why([node('n2')], pod('mine', { spec: { constraints } })).advice).toContain('drop the constraint');
});
