import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { copyOn } from '../../../../libs/model/volumes/copies.ts';
import { chooseReplicaNode } from '../moves/destination-client.ts';
import type { StorageContext } from '../storage-context.ts';
import type { ReplicaGroup } from './replica-group.ts';
import type { Addition } from './replica-plan.ts';

const REMEDY = 'add a node or some room, or lower its copies';

export type AdditionResult = { readonly node: string } | { readonly refusal: string };

async function addOn(
  context: StorageContext,
  node: string,
  volumes: readonly PersistentVolume[],
): Promise<AdditionResult> {
  const lacking = volumes.filter(({ spec }) => !copyOn(spec, node, 'Replica')).map((each) => metaOf(each).name);
  const refusal = await context.allocate({ case: 'addReplicas', value: { volumes: lacking, node } });
  return refusal === undefined ? { node } : { refusal };
}

/** Gives the volumes one more replica, beside their group's if there is room, and otherwise all on another node. */
export async function addReplicas(
  context: StorageContext,
  group: ReplicaGroup,
  { node, volumes, leaving }: Addition,
): Promise<AdditionResult> {
  if (node !== undefined) {
    if (!group.nodeNamed(node).isReady) return { refusal: `${node}, which has its group's replicas, is silent` };
    const isWiping = volumes.some(({ spec }) => copyOn(spec, node, 'Discarded'));
    if (isWiping) return { refusal: `${node} has yet to wipe an earlier replica` };
    const beside = await addOn(context, node, volumes);
    if ('node' in beside) return beside;
  }
  const going = node === undefined ? [...leaving.keys()] : [node, ...leaving.keys()];
  const choice = await chooseReplicaNode(context, { node: group.node, volumes, pods: group.pods }, going);
  return 'blocker' in choice
    ? { refusal: `${choice.blocker}; ${REMEDY}` }
    : addOn(context, choice.destination, volumes);
}
