import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import type { Step } from '../../../gen/berth/v1/operation_pb.ts';
import { BerthError } from '../../basics/errors/berth-error.ts';
import { metaOf } from '../resources/metadata.ts';
import { formatSelector, matchesSelector } from '../resources/selectors.ts';

export type NodeTargets = Pick<Step, 'nodes' | 'nodeSelector'>;

/** "node-2" before "node-10". */
export const compareNodeNames = (left: string, right: string): number =>
  left.length - right.length || (left < right ? -1 : Number(left > right));

export function namesTargets({ nodes, nodeSelector }: NodeTargets): boolean {
  return nodes.length > 0 || nodeSelector !== undefined;
}

/** The named nodes in the order given, or a selector's matches by name. Throws for an unknown name or no match. */
export function resolveTargets({ nodes, nodeSelector }: NodeTargets, known: ReadonlyMap<string, Node>): string[] {
  if (nodeSelector === undefined) {
    const missing = nodes.filter((name) => !known.has(name));
    if (missing.length === 0) return nodes;
    const more = missing.length > 1 ? ` (nor ${missing.length - 1} more of those named)` : '';
    throw new BerthError('NotFound', `there is no Node ${missing[0]}${more}`);
  }
  const matches = [...known].filter(([, node]) => matchesSelector(nodeSelector, metaOf(node).labels));
  if (matches.length > 0) return matches.map(([name]) => name).sort(compareNodeNames);
  const selector = formatSelector(nodeSelector);
  throw new BerthError('NotFound', selector ? `no node matches the selector ${selector}` : 'the cluster has no nodes');
}
