import { expect, test } from 'vitest';
import { RestoreSchema } from '../../gen/berth/internal/v1/stored_pb.ts';
import { toBinary } from '../../libs/basics/codec/codec.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { put } from '../../libs/transport/store/operations.ts';
import { LAST_RESTORE } from '../../libs/transport/store/restores.ts';
import { startController, workload } from './controller.fixture.ts';

test('after a restore workloads are left alone, and calls are refused by name, until the release', async () => {
  const { store, rollOut, failOver, apply, running, rpc } = await startController();
  await rollOut(workload(kinds.Deployment, 'web', 'v1', { replicas: 2 }), 2);
  await store.write([put(LAST_RESTORE, toBinary(RestoreSchema, {}))]);
  await failOver();
  await apply(workload(kinds.Deployment, 'web', 'v1', { replicas: 1 }));
  await expect(rpc.evict({ namespace: 'default', name: 'any' })).rejects.toThrow('paused after a restore');
  expect(running('web')).toEqual(['v1', 'v1']);
  await store.write([put(LAST_RESTORE, toBinary(RestoreSchema, { releaseTime: 'now' }))]);
  await expect.poll(() => running('web')).toEqual(['v1']);
});
