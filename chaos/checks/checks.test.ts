import { describe, expect, test } from 'vitest';
import type { History, Observation, PodMark } from '../history.ts';
import { checkPromises } from '../report.ts';
import { PROMISES, type PromiseName } from './promises.ts';

const began: Observation = {
  type: 'began',
  seed: 1,
  nodeRoom: { milliCpu: 1_000, diskMib: 100 },
  placementBoundMs: 2_500,
};
/** One event a second. */
const historyOf = (observations: Observation[]): History =>
  [began, ...observations].map((observation, index) => ({ ...observation, atMs: index * 1_000 }));

const pod = (app: string, pid: number, node = 'n1', uid = `uid-${pid}`): PodMark => ({
  app,
  pid,
  node,
  uid,
  name: uid,
});
const start = (mark: PodMark, milliCpu = 0, diskMib = 0): Observation => ({
  type: 'pod-started',
  ...mark,
  milliCpu,
  diskMib,
});
const stop = (mark: PodMark): Observation => ({ type: 'pod-stopped', ...mark });
const end = (left: { entries?: string[]; records?: number[]; livePids?: number[] }): Observation => ({
  type: 'ended',
  entries: [],
  records: [],
  livePids: [],
  ...left,
});
const record = (number: number): Observation => ({ type: 'record-written', number, ...pod('writer', 1) });
const entry: Observation = { type: 'entry-acknowledged', name: 'e' };
const bound = (...pods: [uid: string, node: string, milliCpu: number][]): Observation => ({
  type: 'bindings',
  pods: pods.map(([uid, node, milliCpu]) => ({ uid, node, milliCpu })),
});
const ran = (operation: string, node: string): Observation => ({ type: 'command-ran', operation, node });
const off: Observation = { type: 'powered-off', node: 'n1' };
const reconnected: Observation = { type: 'reconnected', node: 'n1' };
const wanted: Observation = { type: 'placement-wanted', pod: 'uid-1', after: 'a kill' };
const [one, two] = [pod('hog', 1), pod('hog', 2)];
const [writer, movedWriter] = [pod('writer', 1), pod('writer', 2, 'n2')];
const alive = (mark: PodMark): Observation => ({ type: 'writer-alive', ...mark });
const settled: Observation = { type: 'volume-settled' };
const loss: Observation = { type: 'volume-fault', fault: 'lose-control-plane' };
const [steady, steadyAgain] = [pod('steady', 1), pod('steady', 2, 'n1', 'uid-1')];

const CASES: Record<
  Exclude<PromiseName, 'each key is linearizable'>,
  { kept: Observation[]; broken: Record<string, Observation[]> }
> = {
  'no acknowledged write is lost': {
    kept: [entry, record(1), record(3), end({ entries: ['e', 'unacknowledged'], records: [1, 2, 3] })],
    broken: {
      'was not found': [entry, { type: 'entry-not-found', name: 'e' }],
      'is not in the store': [entry, end({})],
      'is not on the volume': [record(1), end({})],
      'written again': [record(1), record(1), end({ records: [1] })],
    },
  },
  'no pod is bound twice': {
    kept: [start(one), bound(['uid-1', 'n1', 0])],
    broken: { 'n1 and n2': [start(one), bound(['uid-1', 'n2', 0])] },
  },
  'no node is overbooked': {
    kept: [start(one, 800), stop(one), start(two, 800), start(pod('hog', 3, 'n2'), 800), off, start(one, 1_000)],
    broken: {
      'running pods took 1200m': [start(one, 600), start(two, 600)],
      'bound pods took 1001m': [bound(['a', 'n1', 1_000], ['b', 'n1', 1])],
    },
  },
  'no disk is overbooked': {
    kept: [{ type: 'allocations', diskMib: { n1: 100, n2: 100 } }],
    broken: {
      'running pods took 120Mi': [start(one, 0, 60), start(two, 0, 60)],
      'volumes took 101Mi': [{ type: 'allocations', diskMib: { n1: 101 } }],
    },
  },
  'no volume has two writers': {
    kept: [start(writer), stop(writer), start(movedWriter)],
    broken: { 'while one ran on n1': [start(writer), start(movedWriter), stop(writer)] },
  },
  'a failover leaves one writer': {
    kept: [writer, writer, movedWriter, movedWriter].map(alive),
    broken: { 'still ran on n1': [writer, movedWriter, writer, movedWriter, writer].map(alive) },
  },
  'losing the control plane stops no writer': {
    kept: [alive(writer), settled, loss, alive(writer), { ...loss, fault: 'pause-primary' }, alive(movedWriter)],
    broken: { 'on n1 was stopped': [alive(writer), settled, loss, alive(two)] },
  },
  'no command runs twice': {
    kept: [ran('a', 'n1'), ran('a', 'n2'), ran('b', 'n1')],
    broken: { 'a on n1 ran again': [ran('a', 'n1'), off, ran('a', 'n1')] },
  },
  'no running pod is restarted': {
    kept: [start(steady), off, start(steadyAgain), start(pod('hog', 3)), stop(pod('hog', 3)), end({ livePids: [2] })],
    broken: {
      'started again': [start(one), { type: 'powered-off', node: 'n2' }, start(one)],
      'was stopped': [start(steady), stop(steady)],
      'is gone': [start(steady), end({})],
    },
  },
  'a cut-off agent restarts its pods': {
    kept: [start(steady), off, start(steadyAgain), reconnected],
    broken: { 'was not running': [start(steady), off, reconnected, start(steadyAgain)] },
  },
  'placement resumes in time': {
    kept: [wanted, entry, start(one)],
    broken: { 'ran after 3.0 s': [wanted, entry, entry, start(one)], 'had not run': [wanted, entry, entry, entry] },
  },
  'nothing crashes or stays stuck': {
    kept: [{ type: 'fault', round: 1, fault: { kind: 'wipe', role: 'nats' }, members: [] }, end({})],
    broken: {
      'api-1 crashed': [{ type: 'crashed', member: 'api-1', lastWords: '' }],
      'given up': [{ type: 'abandoned', reason: '' }],
    },
  },
};

describe.for(Object.entries(CASES))('%s', ([promise, { kept, broken }]) => {
  const checked = (observations: Observation[]) =>
    checkPromises(historyOf(observations)).find((each) => each.promise === promise);

  test('holds of a good history', () => expect(checked(kept)).toMatchObject({ result: 'held' }));

  test.for(Object.entries(broken))('is broken: %s', ([words, observations]) => {
    expect(checked(observations)).toMatchObject({ result: 'BROKEN', violations: [expect.stringContaining(words)] });
  });
});

test('a history in which nothing happened upholds no promise', () => {
  expect(checkPromises(historyOf([])).map(({ result }) => result)).toEqual(Object.keys(PROMISES).map(() => 'UNTESTED'));
});
