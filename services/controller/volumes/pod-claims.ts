import { chunksOf } from '../../../libs/basics/async/chunks.ts';
import type { PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { controllerOf } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { usesDisks } from '../../../libs/model/volumes/claims.ts';
import { missingClaims } from '../../../libs/model/volumes/new-claims.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import {
  operationBytes,
  TRANSACTION_MAX_BYTES,
  TRANSACTION_MAX_WRITES,
  type Transaction,
} from '../../../libs/transport/store/operations.ts';
import { startBatchWriter } from '../reconcile/batch-writer.ts';
import type { StorageContext } from './storage-context.ts';

/** Makes the claims of unplaced pods, from their ephemeral volumes and their StatefulSet's claim templates. */
export function startPodClaims(term: Term, context: StorageContext): void {
  const { pods, view } = context;
  const claims = context.informer(kinds.PersistentVolumeClaim);

  const waits = (pod: PodRecord | undefined): pod is PodRecord => pod?.node === '' && usesDisks(pod.spec);

  function decide(keys: string[]): Transaction[] {
    const writes = keys.flatMap((key) => {
      const pod = pods.pods.get(key);
      if (!waits(pod)) return [];
      const owner = controllerOf(pod.metadata);
      const named = owner && context.sibling(pod, kinds.StatefulSet, owner.name);
      const set = named?.metadata?.uid === owner?.uid ? named : undefined;
      const exists = (claim: string): boolean => claims.items.has(claim);
      return missingClaims(pod.metadata, { spec: pod.spec, set, exists }).map(putObject);
    });
    // Pod "a-b" with volume "c" needs the same claim name as pod "a" with "b-c". One gets it, and the other is told so.
    const distinct = new Map(writes.map((write) => [write.key, write])).values();
    const shareOfTransaction = (write: Transaction[number]): number =>
      Math.max(1 / TRANSACTION_MAX_WRITES, operationBytes(write) / TRANSACTION_MAX_BYTES);
    return [...chunksOf(distinct, 1, shareOfTransaction)];
  }

  const markDirty = startBatchWriter(term, context.commit, { name: 'claims of pods', decide });
  for (const [key, pod] of pods.pods) if (waits(pod)) markDirty(key);
  pods.onChange((key, next) => waits(next) && markDirty(key), term.signal);
  claims.onChange((key, next) => {
    if (next === undefined) for (const pod of view.usersOf(key)) markDirty(pod.key);
  }, term.signal);
}
