import type { NodeStatus } from '../../../gen/berth/v1/cluster_pb.ts';
import { parseAmount } from '../resources/quantity.ts';

const RESOURCES_MAX = 256;

function isAmount([resource, text]: [string, string]): boolean {
  try {
    return parseAmount(resource, text) >= 0;
  } catch {
    return false;
  }
}

/**
 * Drops the amounts that cannot be parsed. One of them would fail every listing and batch of binds that has its node.
 */
export function withReadableAmounts(status: NodeStatus): NodeStatus {
  let leftOut = 0;
  function readable(amounts: Record<string, string>): Record<string, string> {
    const all = Object.entries(amounts);
    const kept = all.slice(0, RESOURCES_MAX).filter(isAmount);
    leftOut += all.length - kept.length;
    return Object.fromEntries(kept);
  }
  const [capacity, allocatable] = [readable(status.capacity), readable(status.allocatable)];
  if (leftOut === 0) return status;
  const limitation = `Amounts in its offer that are unreadable, negative or past the first ${RESOURCES_MAX} count as none.`;
  return { ...status, capacity, allocatable, limitations: [...status.limitations, limitation] };
}
