import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { PersistentVolumeSchema } from '../../../../gen/berth/v1/volume_pb.ts';
import { RepositoryError } from '../../../../libs/transport/restic/faults.ts';
import { parseLocation } from '../../../../libs/transport/restic/location.ts';
import { describeFailure } from './restore-jobs.ts';

test("a failed restore names its target, unless that is a policy's", () => {
  const access = { target: parseLocation('s3:https://private.example/b'), path: 'shop/data', credentials: {} };
  const unreachable = new RepositoryError(access, 'unreachable', 'lookup private.example: no such host');
  const volumeBy = (policy: string) =>
    create(PersistentVolumeSchema, { spec: { allocation: { node: 'n1' }, fromBackup: { policy } } });
  const pointer = "the agent's log on n1 has the cause";
  expect(describeFailure(volumeBy(''), unreachable)).toContain('cannot reach s3:https://private.example/b/shop/data');
  expect(describeFailure(volumeBy('ops/all'), unreachable)).toBe(`cannot reach the repository; ${pointer}`);
  expect(describeFailure(volumeBy('ops/all'), new Error('there is no backup in /private'))).toBe(pointer);
});
