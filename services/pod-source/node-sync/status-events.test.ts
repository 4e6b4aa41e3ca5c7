import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { PodStatusSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { podRecord } from '../pods.fixture.ts';
import { eventsOf } from './status-events.ts';

test("a failed pod's event names the container that failed, and how", () => {
  const containerStatuses = [
    { name: 'fine', state: { terminated: { exitCode: 0, reason: 'Completed' } } },
    { name: 'main', state: { terminated: { exitCode: 137, reason: 'OOMKilled' } } },
  ];
  expect(eventsOf(podRecord('task'), create(PodStatusSchema, { phase: 'Failed', containerStatuses }))).toMatchObject([
    { reason: 'Failed', message: 'Container main ended with exit code 137 (OOMKilled)' },
  ]);
});
