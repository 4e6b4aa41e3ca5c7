import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { type Pod, PodStatusSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { checkPodVersion, putBinding, putStatus } from '../../../libs/model/pods/pod-operations.ts';
import { PODS, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { assemblePods } from '../../../libs/model/pods/pod-table.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { pod, startApi } from '../api.fixture.ts';

async function startWithPod() {
  const { client, store } = await startApi();
  await client.apply([pod('p')]);
  const get = async () => (await client.get(kinds.Pod, 'p')) as Pod;
  const record = async () => assemblePods((await store.list({ collection: PODS })).entries)[0] as PodRecord;
  const report = async (phase: string) => store.write([putStatus(await record(), create(PodStatusSchema, { phase }))]);
  return { client, store, get, record, report };
}

test("a pod's resourceVersion changes with its binding and its status", async () => {
  const { store, get, record, report } = await startWithPod();
  const bound = await store.write([putBinding(metaOf(await get()), 'n1', '')]);
  expect(metaOf(await get()).resourceVersion).toBe(`${bound}`);
  const before = await record();
  await store.write(checkPodVersion(before));
  const running = await report('Running');
  expect(metaOf(await get()).resourceVersion).toBe(`${running}`);
  await expect(store.write(checkPodVersion(before))).rejects.toMatchObject({ code: 'Aborted' });
});

test("an apply that names a pod's resourceVersion conflicts only with a change to what was applied", async () => {
  const { client, get, report } = await startWithPod();
  await report('Pending');
  const read = await get();
  const label = (value: string, resourceVersion = metaOf(read).resourceVersion) =>
    client.apply([{ ...read, metadata: { ...metaOf(read), resourceVersion, labels: { value } } }]);
  await report('Running');
  for (const unknown of ['0', '999999', 'x']) await expect(label('a', unknown)).rejects.toThrow('has changed since');
  await label('a');
  await expect(label('b')).rejects.toMatchObject({ code: 'Aborted' });
});
