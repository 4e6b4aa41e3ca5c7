import { create } from '@bufbuild/protobuf';
import { NodeDisksSchema, NodeLocalStorageSchema } from '../../../gen/berth/v1/volume_pb.ts';
import { chunksOf } from '../../../libs/basics/async/chunks.ts';
import { sameMessage } from '../../../libs/basics/codec/same.ts';
import type { PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { controllerOf, metaOf, newMetadata, ownerReferenceTo } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { usesDisks } from '../../../libs/model/volumes/claims.ts';
import { defaultClassOf } from '../../../libs/model/volumes/classes.ts';
import { builtInClass, missingClaims } from '../../../libs/model/volumes/new-claims.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import {
  operationBytes,
  TRANSACTION_MAX_BYTES,
  TRANSACTION_MAX_WRITES,
  type Transaction,
} from '../../../libs/transport/store/operations.ts';
import type { ControllerContext } from '../context.ts';
import { startBatchWriter } from '../reconcile/batch-writer.ts';
import type { StorageView } from './storage-plan.ts';

const NO_DISKS = create(NodeDisksSchema);

/** Makes the claims that waiting pods have templates for. */
export function startPodClaims(term: Term, context: ControllerContext, view: StorageView): void {
  const { pods } = context;
  const claims = context.informer(kinds.PersistentVolumeClaim);
  const sets = context.informer(kinds.StatefulSet);
  const waits = (pod: PodRecord | undefined): pod is PodRecord => pod?.node === '' && usesDisks(pod.spec);

  function decide(keys: string[]): Transaction[] {
    const writes = keys.flatMap((key) => {
      const pod = pods.pods.get(key);
      if (!waits(pod)) return [];
      const owner = controllerOf(pod.metadata);
      const named = sets.items.get(`${pod.metadata.namespace}/${owner?.name}`);
      const set = named?.metadata?.uid === owner?.uid ? named : undefined;
      return missingClaims(pod.metadata, { spec: pod.spec, set, exists: (claim) => claims.items.has(claim) }).map(
        putObject,
      );
    });
    // "a-b" and "c" give the same name as "a" and "b-c". The pod that comes second is told that it is not its claim.
    const distinct = new Map(writes.map((write) => [write.key, write])).values();
    return [
      ...chunksOf(distinct, 1, (write) =>
        Math.max(1 / TRANSACTION_MAX_WRITES, operationBytes(write) / TRANSACTION_MAX_BYTES),
      ),
    ];
  }

  const mark = startBatchWriter(term, context.commit, { name: 'claims of pods', decide });
  for (const [key, pod] of pods.pods) if (waits(pod)) mark(key);
  pods.onChange((key, next) => waits(next) && mark(key), term.signal);
  claims.onChange((key, next) => {
    if (next === undefined) for (const pod of view.usersOf(key)) mark(pod.key);
  }, term.signal);
}

/** Writes each node's NodeLocalStorage from its offers, only when that changes it. It goes with its Node. */
export function startInventories(term: Term, context: ControllerContext): void {
  const { offers } = context;
  const nodes = context.informer(kinds.Node);
  const inventories = context.informer(kinds.NodeLocalStorage);

  function writeFor(name: string): Transaction {
    const [node, offer, stored] = [nodes.items.get(name), offers.offers.get(name), inventories.items.get(name)];
    if (node === undefined || offer === undefined) return [];
    const status = offer.description.disks ?? NO_DISKS;
    if (sameMessage(status, stored?.status ?? NO_DISKS)) return [];
    const metadata = { ...(stored?.metadata ?? newMetadata({ name })), ownerReferences: [ownerReferenceTo(node)] };
    return [putObject(create(NodeLocalStorageSchema, { metadata, spec: stored?.spec, status }))];
  }

  const mark = startBatchWriter(term, context.commit, { name: 'node disks', decide: (names) => names.map(writeFor) });
  for (const name of offers.offers.keys()) mark(name);
  offers.onOffer(({ node, description }, previous) => description !== previous?.description && mark(node), term.signal);
  nodes.onChange((name, _next, previous) => previous ?? mark(name), term.signal);
  inventories.onChange((name, next) => next ?? mark(name), term.signal);
}

/** A cluster without a default class gets the built-in one. To have none, mark that one as not the default. */
export function startDefaultClass(term: Term, context: ControllerContext): void {
  const classes = context.informer(kinds.StorageClass);

  function decide(): Transaction[] {
    const builtIn = builtInClass();
    return classes.items.has(metaOf(builtIn).name) || defaultClassOf(classes.items.values())
      ? []
      : [[putObject(builtIn)]];
  }

  const mark = startBatchWriter(term, context.commit, { name: 'default class', decide });
  mark('');
  classes.onChange(mark, term.signal);
}
