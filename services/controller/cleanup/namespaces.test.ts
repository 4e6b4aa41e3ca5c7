import { create } from '@bufbuild/protobuf';
import { expect, onTestFinished, test } from 'vitest';
import { StoredPodSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { putPod } from '../../../libs/model/pods/pod-operations.ts';
import { PODS } from '../../../libs/model/pods/pod-record.ts';
import { createPodCache } from '../../../libs/model/pods/pod-table.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { keyOf, newMetadata, timestamp } from '../../../libs/model/resources/metadata.ts';
import { following, startTestServices } from '../../../test/support/services.ts';
import { objectOf, workload } from '../controller.fixture.ts';
import { startNamespaceCleanup } from './namespaces.ts';

test("a namespace's pods are deleted only once the workloads that would replace them are gone", async () => {
  const { context, store } = await startTestServices();
  const metadata = newMetadata({ namespace: 'team', name: 'web' });
  await store.write([putPod(create(StoredPodSchema, { metadata, spec: {} }), 0n)]);
  const pods = await following(createPodCache((sink) => store.follow(PODS, sink)));
  const team = objectOf(kinds.Namespace, 'team');
  team.metadata.deletionTimestamp = timestamp();
  const items = new Map([
    [kinds.Namespace, [['team', team]]],
    [kinds.Deployment, [[keyOf(metadata), { ...workload(kinds.Deployment, 'web', 'v1'), metadata }]]],
  ]);

  const written: string[] = [];
  async function commit(transactions) {
    written.push(...new Set(transactions.flat().map(({ collection }) => collection)));
    // The first removal meets a write of the workload's status.
    return written.length > 1;
  }
  const ending = new AbortController();
  onTestFinished(() => ending.abort());
  const { signal } = ending;
  startNamespaceCleanup(
    { log: context.log, signal, addRunnable: (_name, queue) => void queue.start(signal) },
    { pods, commit, informer: (kind) => ({ items: new Map(items.get(kind)), onChange() {} }) },
  );

  await expect.poll(() => written).toContain(PODS);
  expect(written.slice(0, 3)).toEqual(['deployments', 'deployments', PODS]);
});
