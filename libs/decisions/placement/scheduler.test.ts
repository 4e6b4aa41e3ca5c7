import { fromJson } from '@bufbuild/protobuf';
import { describe, expect, test } from 'vitest';
import { NodeSchema } from '../../../gen/berth/v1/cluster_pb.ts';
import { PodDisruptionBudgetSchema, PriorityClassSchema } from '../../../gen/berth/v1/scheduling_pb.ts';
import { mayRunOn } from './constraints/eligibility.ts';
import { toleratedSeconds } from './constraints/taints.ts';
import { explainWait } from './explain/why.ts';
import { feasibleNodes, node, pod, replicas, run, schedulerOn } from './placement.fixture.ts';
import { prioritiesFrom } from './pod.ts';

const HOST = 'kubernetes.io/hostname';
const REQUIRED = 'requiredDuringSchedulingIgnoredDuringExecution';
const two = () => [node('n1'), node('n2')];
const cpu = (amount: number) => ({ requests: { cpu: String(amount) } });
const tainted = (name: string, effect: string) => node(name, { spec: { taints: [{ key: 'k', effect }] } });

describe('fit', () => {
  test('three tenths of a core fit exactly in 300m', () => {
    const { bound } = run(schedulerOn([node('n1', { size: { cpu: '300m' } })]), replicas('web', 4, cpu(0.1)));
    expect(Object.keys(bound)).toHaveLength(3);
  });

  test('a pod that fits nowhere holds up no other, and is placed when room appears', () => {
    const scheduler = schedulerOn([node('n1')]);
    expect(run(scheduler, [pod('a', cpu(3)), pod('b', cpu(3)), pod('c', cpu(1))]).bound).toEqual({ a: 'n1', c: 'n1' });
    scheduler.forget('a');
    expect(run(scheduler).bound).toEqual({ b: 'n1' });
  });

  test('spread takes the emptiest node, even for pods without requests, and binpack the fullest', () => {
    const nodesUsed = (strategy) => Object.values(run(schedulerOn(two(), strategy), [pod('a'), pod('b')]).bound);
    expect(nodesUsed('spread')).toEqual(['n1', 'n2']);
    expect(nodesUsed('binpack')).toEqual(['n1', 'n1']);
  });

  test("spread keeps a workload's replicas apart although one node is far emptier", () => {
    const scheduler = schedulerOn(two());
    scheduler.markBound(pod('other', cpu(3)), 'n1');
    expect(Object.values(run(scheduler, replicas('web', 2)).bound)).toEqual(['n2', 'n1']);
  });

  test('an image needs the container runtime', () => {
    const { state } = schedulerOn([node('n1'), node('n2', { runtimes: ['container'] })]);
    expect(feasibleNodes(state, pod('a', { spec: { containers: [{ name: 'c', image: 'redis' }] } }))).toEqual(['n2']);
    expect(feasibleNodes(state, pod('b'))).toEqual(['n1']);
  });

  test("a host process's fsGroup keeps it off a node whose agent has neither root nor that group", () => {
    const runtimes = ['process', 'container'];
    const { state } = schedulerOn([
      node('root', { runtimes }),
      node('user', { runtimes, nodeInfo: { soleProcessGroup: 1000 } }),
    ]);
    const nodesFor = (fsGroup: number, image: string) =>
      feasibleNodes(state, pod('a', { spec: { containers: [{ name: 'c', image }], securityContext: { fsGroup } } }));
    expect([nodesFor(7, ''), nodesFor(1000, ''), nodesFor(7, 'redis')]).toEqual([
      ['root'],
      ['root', 'user'],
      ['root', 'user'],
    ]);
  });

  test('a pod that waits for its fsGroup holds up no other', () => {
    const scheduler = schedulerOn([node('root', { size: { pods: '0' } })]);
    run(scheduler, [pod('web-1', { spec: { securityContext: { fsGroup: 7 } } }), pod('web-2')]);
    scheduler.state.setNode(node('user', { nodeInfo: { soleProcessGroup: 1000 } }));
    scheduler.noteChange();
    expect(run(scheduler).bound).toEqual({ 'web-2': 'user' });
  });

  test('pods that were bound before their node was known are charged to it', () => {
    const scheduler = schedulerOn([]);
    scheduler.markBound(pod('a', cpu(3)), 'n1');
    scheduler.state.setNode(node('n1'));
    expect(run(scheduler, [pod('b', cpu(3))]).bound).toEqual({});
  });
});

describe('pins, cordons and taints', () => {
  const nodes = [
    node('cordoned', { spec: { unschedulable: true } }),
    tainted('shut', 'NoSchedule'),
    tainted('evicting', 'NoExecute'),
  ];
  const places = (options) =>
    nodes.flatMap(({ name }) => run(schedulerOn(nodes), [pod('a', options(name))]).bound.a ?? []);

  test('nodeName passes a cordon and NoSchedule, but not NoExecute', () => {
    expect(places((name) => ({ requiredNode: name, spec: { nodeName: name } }))).toEqual(['cordoned', 'shut']);
  });

  test("a DaemonSet's pod passes only the cordon, and a retained node's pod nothing", () => {
    expect(places((name) => ({ requiredNode: name, app: 'default/DaemonSet/a' }))).toEqual(['cordoned']);
    expect(places((name) => ({ requiredNode: name }))).toEqual([]);
  });

  test('a NoSchedule taint keeps a pod from starting, not from staying', () => {
    const stored = fromJson(NodeSchema, {
      metadata: { name: 'n1' },
      spec: { taints: [{ key: 'k', effect: 'NoSchedule' }] },
    });
    expect([false, true].map((running) => mayRunOn(pod('a').spec, stored, { running }))).toEqual([false, true]);
  });

  test('the shortest matching toleration says how long a pod may stay', () => {
    const seconds = (...tolerations) =>
      toleratedSeconds(pod('a', { spec: { tolerations } }).spec.tolerations, {
        key: 'k',
        value: '',
        effect: 'NoExecute',
      });
    expect(seconds({ key: 'other' })).toBe(0);
    expect(seconds({ operator: 'Exists' })).toBe(Number.POSITIVE_INFINITY);
    expect(seconds({ operator: 'Exists' }, { key: 'k', tolerationSeconds: 30 })).toBe(30);
  });
});

describe('affinity', () => {
  const term = (app: string, rest = {}) => ({ labelSelector: { matchLabels: { app } }, topologyKey: HOST, ...rest });

  test('node affinity terms are alternatives, and may name the node', () => {
    const { state } = schedulerOn([node('n1', { labels: { cores: '8' } }), node('n2'), node('n3')]);
    const nodeSelectorTerms = [
      { matchExpressions: [{ key: 'cores', operator: 'Gt', values: ['4'] }] },
      { matchFields: [{ key: 'metadata.name', operator: 'In', values: ['n3'] }] },
      {},
    ];
    const spec = { affinity: { nodeAffinity: { [REQUIRED]: { nodeSelectorTerms } } } };
    expect(feasibleNodes(state, pod('a', { spec }))).toEqual(['n1', 'n3']);
  });

  test('a pod that came before the one it must be near follows it', () => {
    const follower = pod('web', { spec: { affinity: { podAffinity: { [REQUIRED]: [term('db')] } } } });
    expect(run(schedulerOn(two()), [follower, pod('db', { requiredNode: 'n2' })]).bound).toEqual({
      db: 'n2',
      web: 'n2',
    });
  });

  test("a namespaceSelector follows the namespace's labels", () => {
    const { state } = schedulerOn(two());
    state.place(pod('db', { namespace: 'data' }), 'n1');
    const apart = [term('db', { namespaceSelector: { matchLabels: { tier: 'gold' } } })];
    const subject = pod('web', { spec: { affinity: { podAntiAffinity: { [REQUIRED]: apart } } } });
    expect(feasibleNodes(state, subject)).toEqual(['n1', 'n2']);
    state.setNamespace('data', { tier: 'gold' });
    expect(feasibleNodes(state, subject)).toEqual(['n2']);
  });

  test('matchLabelKeys keeps revisions from repelling each other', () => {
    const spec = { affinity: { podAntiAffinity: { [REQUIRED]: [term('web', { matchLabelKeys: ['rev'] })] } } };
    const { state } = schedulerOn(two());
    const revision = (rev: string) => pod(`web-${rev}`, { spec, labels: { app: 'web', rev } });
    state.place(revision('1'), 'n1');
    state.place(revision('2'), 'n2');
    expect(feasibleNodes(state, { ...revision('2'), uid: 'next' })).toEqual(['n1']);
  });

  test('a tainted zone stalls a spread unless nodeTaintsPolicy is Honor', () => {
    const placed = (nodeTaintsPolicy: string) => {
      const spread = term('web', { maxSkew: 1, whenUnsatisfiable: 'DoNotSchedule', nodeTaintsPolicy });
      const pods = replicas('web', 3, { spec: { topologySpreadConstraints: [spread] } });
      return Object.keys(run(schedulerOn([node('n1'), tainted('n2', 'NoSchedule')]), pods).bound).length;
    };
    expect([placed('Ignore'), placed('Honor')]).toEqual([1, 3]);
  });
});

describe('priority', () => {
  function full() {
    const scheduler = schedulerOn(two());
    scheduler.markBound(pod('low-1', { ...cpu(2), priority: 1, ready: true }), 'n1');
    scheduler.markBound(pod('mid-1', { ...cpu(2), priority: 5, ready: true }), 'n1');
    scheduler.markBound(pod('mid-2', { ...cpu(4), priority: 5, ready: true }), 'n2');
    return scheduler;
  }
  const urgent = (name: string, amount = 2) => pod(name, { ...cpu(amount), priority: 9 });
  const budget = (app: string, spec: object) =>
    fromJson(PodDisruptionBudgetSchema, {
      metadata: { namespace: 'default' },
      spec: { selector: { matchLabels: { app } }, ...spec },
    });

  test('comes from the pod, else its class, else the default class', () => {
    const priorities = prioritiesFrom([
      fromJson(PriorityClassSchema, { metadata: { name: 'usual' }, value: 3, globalDefault: true }),
      fromJson(PriorityClassSchema, { metadata: { name: 'polite' }, value: 7, preemptionPolicy: 'Never' }),
    ]);
    const of = (spec) => priorities(pod('a', { spec }).spec);
    expect(of({ priority: 1, priorityClassName: 'polite' }).priority).toBe(1);
    expect(of({ priorityClassName: 'polite' })).toEqual({ priority: 7, mayPreempt: false });
    expect(of({})).toEqual({ priority: 3, mayPreempt: true });
  });

  test('the least important pod makes way, once, and nobody else takes its room', () => {
    const scheduler = full();
    expect(run(scheduler, [urgent('top')])).toEqual({ bound: {}, victims: ['low-1'] });
    scheduler.noteChange();
    expect(run(scheduler)).toEqual({ bound: {}, victims: [] });
    scheduler.forget('low-1');
    scheduler.submit(pod('thief', { ...cpu(2), priority: 1 }));
    expect(scheduler.scheduleOne()?.binds).toEqual([]);
    expect(run(scheduler).bound).toEqual({ top: 'n1' });
  });

  test('nothing is stopped for a pod that may not preempt, or that would still not fit', () => {
    expect(run(full(), [{ ...urgent('top'), mayPreempt: false }, urgent('huge', 5)]).victims).toEqual([]);
  });

  test('a disruption budget is never broken, also by several preemptors at once', () => {
    const scheduler = full();
    scheduler.state.budgets.set('low', budget('low', { minAvailable: '1' }));
    scheduler.state.budgets.set('mid', budget('mid', { maxUnavailable: '50%' }));
    expect(run(scheduler, [urgent('a'), urgent('b'), urgent('c')]).victims).toEqual(['mid-1']);
  });

  test('a static pod is never a victim', () => {
    const scheduler = schedulerOn([node('n1')]);
    scheduler.markBound(pod('static', { ...cpu(4), mirror: true }), 'n1');
    expect(run(scheduler, [urgent('top')]).victims).toEqual([]);
  });
});

describe('gangs', () => {
  const gang = (count: number, minMembers: number, rest = {}) =>
    replicas('mpi', count, { ...cpu(3), spec: { gang: { name: 'mpi', minMembers } }, ...rest });
  const obstacle = (scheduler) => scheduler.queue.waiters.get('mpi-0').group.obstacle;

  test('none is placed, and no room is held, until all can be', () => {
    const scheduler = schedulerOn(two());
    const members = gang(3, 3);
    expect(run(scheduler, members.slice(0, 2)).bound).toEqual({});
    expect(obstacle(scheduler)).toMatch(/needs 3 .* only 2 exist/);
    expect(run(scheduler, members.slice(2)).bound).toEqual({});
    expect(obstacle(scheduler)).toMatch(/room for only 2/);
    expect(scheduler.state.placed.size).toBe(0);

    scheduler.state.setNode(node('n3'));
    scheduler.noteChange();
    expect([...scheduler.scheduleAll()].map(({ binds }) => binds.length)).toEqual([3]);
  });

  test('members beyond the minimum are placed as room allows', () => {
    expect(Object.keys(run(schedulerOn([...two(), node('n3')]), gang(5, 2)).bound)).toHaveLength(3);
  });

  test('a member that succeeded still counts, so a late one can start', () => {
    const scheduler = schedulerOn(two());
    const [first, second, late] = gang(3, 2);
    run(scheduler, [first, second]);
    scheduler.finish(first);
    scheduler.forget(second.uid);
    expect(run(scheduler, [late]).bound).toEqual({ 'mpi-2': 'n1' });
  });

  test('it preempts only if that places all of it, and binds only when every victim has gone', () => {
    const scheduler = schedulerOn(two());
    run(scheduler, replicas('low', 2, cpu(3)));
    expect(run(scheduler.clone(), gang(3, 3, { priority: 1 })).victims).toEqual([]);
    expect(run(scheduler, gang(2, 2, { priority: 1 })).victims).toEqual(['low-0', 'low-1']);
    scheduler.forget('low-0');
    expect(run(scheduler)).toEqual({ bound: {}, victims: [] });
    scheduler.forget('low-1');
    expect(Object.keys(run(scheduler).bound)).toHaveLength(2);
  });
});

test('why counts each node once, puts the nearest miss first, and gives advice that works', () => {
  const sized = (name: string, memory: string, spec = {}) => node(name, { size: { memory }, spec });
  const scheduler = schedulerOn([
    sized('n04', '64Gi'),
    sized('n17', '9Gi'),
    sized('n18', '2Gi'),
    sized('n20', '1Gi', { unschedulable: true }),
  ]);
  const asking = (memory: string) =>
    pod('db-1', { requests: { memory }, spec: { constraints: [{ attribute: 'hostname', op: 'UNIQUE' }] } });
  scheduler.markBound(pod('db-0'), 'n04');

  const why = explainWait(scheduler.state, asking('12Gi'));
  expect(why.message).toBe('0 of 4 nodes fit: 2 with too little memory, 1 cordoned, 1 failing hostname UNIQUE');
  expect(why.nearest.map(({ message }) => message)).toEqual([
    'n17 is 3 GiB short of memory',
    'n18 is 10 GiB short of memory',
    'n04 already has a replica on it (hostname UNIQUE)',
    'n20 is cordoned and is 11 GiB short of memory',
  ]);
  const [, advised] = /memory request to (\w+)/.exec(why.advice);
  expect(run(scheduler, [asking(advised)]).bound).toEqual({ 'db-1': 'n17' });
});

test('a node that holds a replica is a nearer miss than one the pod never wanted', () => {
  const scheduler = schedulerOn(two());
  const constraints = [
    { attribute: 'hostname', op: 'UNIQUE' },
    { attribute: 'hostname', op: 'CLUSTER', value: 'n2' },
  ];
  scheduler.markBound(pod('db-0'), 'n2');
  const { nearest } = explainWait(scheduler.state, pod('db-1', { spec: { constraints } }));
  expect(nearest.map((miss) => miss.node)).toEqual(['n2', 'n1']);
});
