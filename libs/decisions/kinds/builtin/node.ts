import { create } from '@bufbuild/protobuf';
import { type Node, NodeSpecSchema } from '../../../../gen/berth/v1/cluster_pb.ts';
import { nodeHealth } from '../../../model/health/fleet-health.ts';
import { nodeCredentialKey } from '../../../model/nodes/credential.ts';
import { formatAge, formatList } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { findCondition, metaOf } from '../../../model/resources/metadata.ts';
import { removeObject } from '../../../model/resources/object-operations.ts';
import { describeBytes, parseQuantity } from '../../../model/resources/quantity.ts';
import { CREDENTIALS, remove } from '../../../transport/store/operations.ts';
import { checkLabelKey, checkLabelValue, checkResourceList } from '../../admission/names.ts';
import { TAINT_EFFECTS } from '../../admission/placement.ts';
import { checkChoice, createUniqueCheck } from '../../admission/values.ts';
import { defineKind } from '../definition.ts';

const OFFERED_BY_AGENTS = ['cpu', 'memory', 'ephemeral-storage', 'pods'];

/** Only the controller assigns a subnet, so one in a manifest is dropped. */
function keepSubnet(node: Node, existing: Node | undefined): void {
  const podCidr = existing?.spec?.podCidr ?? '';
  if (podCidr !== (node.spec?.podCidr ?? '')) node.spec = { ...(node.spec ?? create(NodeSpecSchema)), podCidr };
}

function admitNode(node: Node, root: Field, existing: Node | undefined): void {
  keepSubnet(node, existing);
  const { spec, status } = node;
  const checkUniqueTaint = createUniqueCheck();
  root.at('spec').each('taints', spec?.taints ?? [], ({ key, value, effect }, item) => {
    checkLabelKey(key, item.at('key'));
    checkLabelValue(value, item.at('value'));
    checkChoice(effect, item.at('effect'), TAINT_EFFECTS);
    checkUniqueTaint(`${key}:${effect}`, item);
  });
  checkResourceList(spec?.extendedResources ?? {}, root.at('spec.extendedResources'));
  for (const name of Object.keys(spec?.extendedResources ?? {})) {
    if (OFFERED_BY_AGENTS.includes(name))
      root.at('spec.extendedResources').refuse(`${name} is offered by the node's agent`);
  }
  // A simulation takes a node's size from its status.
  checkResourceList(status?.capacity ?? {}, root.at('status.capacity'));
  checkResourceList(status?.allocatable ?? {}, root.at('status.allocatable'));
}

function nodeStatusWord(node: Node): string {
  const { state, word } = nodeHealth(node);
  const cordon = node.spec?.unschedulable ? ',SchedulingDisabled' : '';
  const since = findCondition(node.status?.conditions, 'Ready')?.lastTransitionTime ?? metaOf(node).creationTimestamp;
  return state === 'healthy' ? `Ready${cordon}` : `${word}${cordon} (for ${formatAge(since)})`;
}

export const nodeDefinition = defineKind(kinds.Node, {
  admit: admitNode,
  delete: ({ object }) => [
    removeObject(object),
    remove({ collection: CREDENTIALS, key: nodeCredentialKey(metaOf(object).name) }),
  ],
  health: nodeHealth,
  columns: {
    STATUS: nodeStatusWord,
    CPU: ({ status }) => status?.allocatable.cpu,
    MEMORY: ({ status }) => status?.allocatable.memory && describeBytes(parseQuantity(status.allocatable.memory)),
    RUNTIMES: ({ status }) => formatList(status?.runtimes),
  },
  wideColumns: {
    ADDRESS: ({ status }) => status?.addresses[0]?.address,
    OS: ({ status }) => status?.nodeInfo && `${status.nodeInfo.operatingSystem}/${status.nodeInfo.architecture}`,
    VERSION: ({ status }) => status?.nodeInfo?.agentVersion,
    TAINTS: ({ spec }) => formatList(spec?.taints.map(({ key, effect }) => `${key}:${effect}`)),
    SUBNET: ({ spec }) => spec?.podCidr,
  },
  columnsShowHealth: true,
});
