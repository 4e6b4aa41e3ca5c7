import { create, equals } from '@bufbuild/protobuf';
import { type Node, type NodeStatus, NodeStatusSchema } from '../../../gen/berth/v1/cluster_pb.ts';
import type { Condition } from '../../../gen/berth/v1/meta_pb.ts';
import { findCondition, timestamp, withCondition } from '../../../libs/model/resources/metadata.ts';

export function readyConditionOf(node: Node | undefined): Condition | undefined {
  return findCondition(node?.status?.conditions, 'Ready');
}

export function isSilent(node: Node | undefined): boolean {
  return readyConditionOf(node)?.status === 'Unknown';
}

/** The node with the status that its offer describes. Returns `node` itself if that changes nothing. */
export function asOffered(node: Node, offered: NodeStatus): Node {
  const declared = node.spec?.extendedResources;
  const status = {
    ...offered,
    capacity: { ...declared, ...offered.capacity },
    allocatable: { ...declared, ...offered.allocatable },
    conditions: withCondition(node.status?.conditions, { type: 'Ready', status: 'True', reason: 'AgentReady' }),
  };
  return node.status && equals(NodeStatusSchema, status, node.status) ? node : { ...node, status };
}

export function asSilent(node: Node, lastOfferEpochMs: number): Node {
  const status = node.status ?? create(NodeStatusSchema);
  const cause = readyConditionOf(node)
    ? { reason: 'NodeStatusUnknown', message: `its agent has been silent since ${timestamp(lastOfferEpochMs)}` }
    : { reason: 'NodeStatusNeverUpdated', message: 'its agent has never reported' };
  const conditions = withCondition(status.conditions, { type: 'Ready', status: 'Unknown', ...cause });
  return { ...node, status: { ...status, conditions } };
}
