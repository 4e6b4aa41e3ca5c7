import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { PodStatusSchema } from '../../gen/berth/v1/pod_pb.ts';
import { NodeLocalStorageSchema } from '../../gen/berth/v1/volume_pb.ts';
import { inventoryOf } from '../../libs/decisions/placement/disks/inventory.ts';
import { eventsOf } from '../../services/pod-source/node-sync/status-events.ts';
import { podRecord } from '../../services/pod-source/pods.fixture.ts';
import { withoutHanging } from './damage.ts';

const names = Array.from({ length: 100_000 }, (_, index) => `n${index}`);

test('a status with a great many containers is no hang', () => {
  const status = create(PodStatusSchema, { containerStatuses: [{}] });
  status.containerStatuses = names.map((name) => ({ ...status.containerStatuses[0], name }));
  expect(withoutHanging(() => eventsOf({ ...podRecord('a'), status }, status))).toEqual([]);
});

test('an offer with a great many disks is no hang', () => {
  const nodeStorageInfo = {
    mountPoints: names.map((name) => ({ name, fsType: 'xfs', device: 'none' })),
    deviceInfo: names.map((name) => ({ name })),
  };
  const storage = {
    ...create(NodeLocalStorageSchema),
    status: { nodeStorageInfo, filteredStorageInfo: { mountPoints: names } },
  };
  expect(withoutHanging(() => inventoryOf(storage)).pools.length).toBe(names.length);
});
