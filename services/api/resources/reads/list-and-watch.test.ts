import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { StoredPodSchema } from '../../../../gen/berth/internal/v1/stored_pb.ts';
import { PodStatusSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { putBinding, putPod, putStatus, removePod } from '../../../../libs/model/pods/pod-operations.ts';
import { PODS, type PodRecord, wholePod } from '../../../../libs/model/pods/pod-record.ts';
import { assemblePods } from '../../../../libs/model/pods/pod-table.ts';
import { type AnyObject, kinds } from '../../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf, newMetadata } from '../../../../libs/model/resources/metadata.ts';
import { seededRandom } from '../../../../libs/transport/bus/faulty-bus.fixture.ts';
import type { Transaction } from '../../../../libs/transport/store/operations.ts';
import { parseCursor } from './cache/history.ts';
import { startReads } from './reads.fixture.ts';

const ROUNDS = 80;
const QUERY = { kind: kinds.Pod, labelSelector: 'shown=true' };
const versionOf = (pod: AnyObject): string => `${metaOf(pod).uid} ${metaOf(pod).resourceVersion}`;

test.each([1, 2, 3, 4])('a list and a watch, broken at random, equal the store (seed %i)', async (seed) => {
  const { store, startReplica, restartStorage } = await startReads();
  const [random, busRandom] = [seededRandom(seed), seededRandom(seed + 100)];
  const below = (count: number): number => Math.floor(random() * count);
  const newReplica = () => startReplica({ hears: () => busRandom() > 0.2, historyLimits: { changes: 16, bytes: 1e6 } });
  const replicas = [newReplica(), newReplica()];
  const anyReplica = () => replicas[below(replicas.length)];
  let stored = new Map<string, PodRecord>();
  const selected = () =>
    new Map(
      [...stored].flatMap(([key, pod]) => (pod.labels.shown === 'true' ? [[key, versionOf(wholePod(pod))]] : [])),
    );

  function changeOf(name: string): Transaction {
    const pod = stored.get(`default/${name}`);
    const labels = { shown: `${random() < 0.7}` };
    const created = create(StoredPodSchema, {
      metadata: newMetadata({ namespace: 'default', name, labels }),
      spec: {},
    });
    if (!pod) return [putPod(created, 0n)];
    const changes = [
      () => removePod(pod),
      () => [putPod(created, pod.entry.revision), ...removePod(pod).slice(1)],
      () => [putPod({ ...pod.stored, metadata: { ...pod.metadata, labels } }, pod.entry.revision)],
      () => [putStatus(pod, create(PodStatusSchema, { message: `${random()}` }))],
    ];
    return pod.node === '' && random() < 0.3 ? [putBinding(pod.metadata, 'n1', '')] : changes[below(changes.length)]();
  }

  async function disturb(): Promise<void> {
    for (let writes = below(3); writes > 0; writes--) {
      await store.write([...new Set(Array.from({ length: 1 + below(4) }, () => `p${below(12)}`))].flatMap(changeOf));
      stored = new Map(assemblePods((await store.list({ collection: PODS })).entries).map((pod) => [pod.key, pod]));
    }
    if (random() < 0.1) replicas.splice(below(replicas.length), 1, newReplica())[0].stop();
    if (random() < 0.02) await restartStorage();
  }

  let known = new Map<string, string>();
  let revision = '';
  const counts = { lists: 0, events: 0, cutsInTransactions: 0, comparisons: 0 };

  async function list(): Promise<void> {
    const expected = selected();
    known = new Map();
    let page = await anyReplica().list({ ...QUERY, pageSize: 3 });
    const first = page.revision;
    for (; ; page = await anyReplica().list({ ...QUERY, pageSize: 3, pageToken: page.nextPageToken })) {
      expect(page.revision).toBe(first);
      for (const pod of page.objects) known.set(keyOf(metaOf(pod)), versionOf(pod));
      if (page.nextPageToken === '') break;
      await disturb();
    }
    expect(known).toEqual(expected);
    revision = first;
    counts.lists++;
  }

  /** Takes at most `eventsLeft` events, and then breaks off, wherever that is. */
  async function watch(eventsLeft: number): Promise<void> {
    for await (const batch of anyReplica().watch({ ...QUERY, revision })) {
      for (const { type, object, revision: next } of batch.events) {
        if (eventsLeft-- === 0) {
          if (revision.includes('.')) counts.cutsInTransactions++;
          return;
        }
        const [from, to, key] = [parseCursor(revision), parseCursor(next), keyOf(metaOf(object))];
        expect(to.revision > from.revision || (to.revision === from.revision && to.index > from.index)).toBe(true);
        expect(known.has(key), `${type} ${key}`).toBe(type !== 'added');
        if (type === 'modified') expect(known.get(key)).toContain(metaOf(object).uid);
        if (type === 'deleted') expect(versionOf(object)).toBe(known.get(key));
        else expect(metaOf(object).resourceVersion).toBe(`${to.revision}`);
        if (type === 'deleted') known.delete(key);
        else known.set(key, versionOf(object));
        revision = next;
        counts.events++;
      }
      revision = batch.revision;
      if (!batch.synced) continue;
      expect(known).toEqual(selected());
      return void counts.comparisons++;
    }
  }

  for (let round = 0; round < ROUNDS; round++) {
    await disturb();
    try {
      await (revision === '' ? list() : watch(random() < 0.5 ? below(4) : Infinity));
    } catch (error) {
      if (error.code !== 'OutOfRange') throw error;
      revision = '';
    }
    if (random() < 0.05) revision = '';
  }
  for (const [name, count] of Object.entries(counts)) expect(count, name).toBeGreaterThan(1);
});
