import { create } from '@bufbuild/protobuf';
import { NodeDisksSchema, NodeLocalStorageSchema } from '../../../gen/berth/v1/volume_pb.ts';
import { sameMessage } from '../../../libs/basics/codec/same.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { newMetadata, ownerReferenceTo } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { ControllerContext } from '../context.ts';
import { startBatchWriter } from '../reconcile/batch-writer.ts';

const NO_DISKS = create(NodeDisksSchema);

/** Writes each node's NodeLocalStorage from its offers, when that changes it. The Node owns the object. */
export function startNodeStorageSync(term: Term, context: ControllerContext): void {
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

  const decide = (names: string[]): Transaction[] => names.map(writeFor);
  const markDirty = startBatchWriter(term, context.commit, { name: 'node disks', decide });
  for (const name of offers.offers.keys()) markDirty(name);
  offers.onOffer(({ node, description }, previous) => {
    if (description !== previous?.description) markDirty(node);
  }, term.signal);
  nodes.onChange((name, _next, previous) => previous ?? markDirty(name), term.signal);
  inventories.onChange((name, next) => next ?? markDirty(name), term.signal);
}
