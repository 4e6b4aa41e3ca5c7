import { create } from '@bufbuild/protobuf';
import { type Node, type NodeStatus, NodeStatusSchema } from '../../../gen/berth/v1/cluster_pb.ts';
import type { Constraint, Taint } from '../../../gen/berth/v1/scheduling_pb.ts';
import { whyMachineLacksNetwork } from '../../model/network/node-network.ts';
import { type Amounts, allocatableOf } from '../../model/pods/demand.ts';
import { findCondition, metaOf } from '../../model/resources/metadata.ts';
import type { Labels } from '../../model/resources/selectors.ts';

/** The attribute that holds a node's name. No label can have this key. */
export const NODE_NAME = '#name';
const NOTHING_OFFERED = create(NodeStatusSchema);

/** What placement knows of a node, apart from its pods. */
export interface PlacementNode {
  readonly name: string;
  /** Its labels, and its name under NODE_NAME. "hostname" and "kubernetes.io/hostname" default to its name. */
  readonly attributes: Labels;
  readonly taints: readonly Taint[];
  readonly cordoned: boolean;
  /** The node has an unexpired offer, and its Ready condition is not Unknown. */
  readonly offering: boolean;
  readonly runtimes: readonly string[];
  readonly agentVersion?: string;
  /** Set if the machine cannot have the pod network. */
  readonly whyNoPodNetwork?: string;
  /** Set if the agent is not root: the only group that it can give a host process. */
  readonly soleProcessGroup?: number;
  readonly allocatable: Amounts;
}

export function attributesOf(node: Node): Labels {
  const { name, labels } = metaOf(node);
  return { 'kubernetes.io/hostname': name, hostname: name, ...labels, [NODE_NAME]: name };
}

/** To a constraint, "hostname" is always the node's name. Selectors and affinity see a label of that name. */
export function attributeKeyOf({ attribute }: Pick<Constraint, 'attribute'>): string {
  return attribute === 'hostname' ? NODE_NAME : attribute;
}

/** `offered` is the node's unexpired offer. Without one, the node's stored status is used. */
export function toPlacementNode(node: Node, offered: NodeStatus | undefined): PlacementNode {
  const status = offered ?? node.status ?? NOTHING_OFFERED;
  return {
    name: metaOf(node).name,
    attributes: attributesOf(node),
    taints: node.spec?.taints ?? [],
    cordoned: node.spec?.unschedulable ?? false,
    offering: offered !== undefined && findCondition(node.status?.conditions, 'Ready')?.status !== 'Unknown',
    runtimes: status.runtimes,
    agentVersion: status.nodeInfo?.agentVersion,
    whyNoPodNetwork: whyMachineLacksNetwork(status),
    soleProcessGroup: status.nodeInfo?.soleProcessGroup,
    allocatable: allocatableOf(node, status),
  };
}
