import { create } from '@bufbuild/protobuf';
import { type NodeSelectorTerm, NodeSelectorTermSchema } from '../../../../gen/berth/v1/scheduling_pb.ts';
import type { Labels } from '../../../../libs/model/resources/selectors.ts';

const [CURRENT, BETA] = ['topology.kubernetes.io/', 'failure-domain.beta.kubernetes.io/'];
const KEYS = ['zone', 'region'].flatMap((level) => [CURRENT + level, BETA + level]);

const absent = (key: string) => ({ key, operator: 'DoesNotExist' });

/**
 * What a volume's zone and region labels require of a node, as in kube-scheduler: one list of terms for each label. A
 * node with none of these labels passes. A node without the beta label is matched on the current label.
 */
export function zoneTermsOf(labels: Labels): NodeSelectorTerm[][] {
  return KEYS.flatMap((key) => {
    const values = labels[key]?.split('__');
    if (values === undefined || values.includes('')) return [];
    const within = (label: string) => ({ key: label, operator: 'In', values });
    const fallback = key.startsWith(BETA) ? [[absent(key), within(key.replace(BETA, CURRENT))]] : [];
    const alternatives = [[within(key)], ...fallback, KEYS.map(absent)];
    return [alternatives.map((matchExpressions) => create(NodeSelectorTermSchema, { matchExpressions }))];
  });
}
