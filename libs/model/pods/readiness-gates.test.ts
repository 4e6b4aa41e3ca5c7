import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { PodSpecSchema, PodStatusSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { findCondition } from '../resources/metadata.ts';
import { NODE_UNREACHABLE } from './pod-marks.ts';
import { afterClientWrite, afterReport, withGatesApplied } from './readiness-gates.ts';

const spec = create(PodSpecSchema, { readinessGates: [{ conditionType: 'lb' }] });
const saying = (statuses) =>
  create(PodStatusSchema, {
    conditions: Object.entries(statuses).map(([type, status]) => ({ type, status, lastTransitionTime: 'node' })),
  });
const readyIn = ({ conditions }) => findCondition(conditions, 'Ready');
// The node claims the gate's condition too, which is not its to write.
const closed = afterReport({ spec, status: undefined }, saying({ Ready: 'True', lb: 'True' }), 't1');
const open = afterClientWrite({ spec, status: closed }, saying({ lb: 'True' }), 't2');

test('a pod is ready from when its gate opens, and a repeated report changes nothing', () => {
  expect(readyIn(closed)).toMatchObject({ status: 'False', message: 'waiting for lb to be True' });
  expect(readyIn(open)).toMatchObject({ status: 'True', reason: '', lastTransitionTime: 't2' });
  for (const status of [closed, open]) {
    expect(afterReport({ spec, status }, saying({ Ready: 'True' }), 't3')).toEqual(status);
  }
  expect(readyIn(afterClientWrite({ spec, status: open }, saying({ lb: 'False' }))).status).toBe('False');
});

test('an open gate does not make up for failing probes, nor for a silent node', () => {
  const failing = afterReport({ spec, status: open }, saying({ Ready: 'False' }));
  const written = saying({ Ready: 'True', lb: 'True' });
  expect(readyIn(afterClientWrite({ spec, status: failing }, written)).status).toBe('False');
  const silent = afterClientWrite({ spec, status: closed }, { ...written, reason: NODE_UNREACHABLE });
  expect(readyIn(silent).status).toBe('False');
  expect(readyIn(withGatesApplied({ spec, status: silent }, { ...silent, reason: '' })).status).toBe('True');
});
