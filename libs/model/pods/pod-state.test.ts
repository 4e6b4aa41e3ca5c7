import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { PodSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { displayPodStatus, readyCount } from './pod-state.ts';

test.each([
  [{ status: 'True' }, '', '1/1 Running'],
  [{ status: 'False', reason: 'NodeUnreachable' }, '', '0/1 NodeUnreachable'],
  [{ status: 'False', reason: 'NodeUnreachable' }, 'NodeLost', '0/1 NodeLost'],
])('a pod that last said it was ready, with Ready %j and the reason %j, shows as %s', (ready, reason, shown) => {
  const pod = create(PodSchema, {
    spec: { containers: [{ name: 'main' }] },
    status: {
      phase: 'Running',
      reason,
      conditions: [{ type: 'Ready', ...ready }],
      containerStatuses: [{ name: 'main', ready: true, state: { running: {} } }],
    },
  });
  expect(`${readyCount(pod)} ${displayPodStatus(pod)}`).toBe(shown);
});
