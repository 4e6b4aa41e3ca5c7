import { describeBytes, formatBytes, formatMilli } from '../../../model/resources/quantity.ts';
import type { CheckFailure } from '../check.ts';
import { freeOn, type NodeState } from '../state/node-state.ts';

const MEBIBYTE = 1024 * 1024;

function isBytes(resource: string): boolean {
  return ['memory', 'storage', 'ephemeral-storage'].includes(resource) || resource.startsWith('hugepages-');
}

/** As a manifest would write it. */
export function formatAmount(resource: string, amount: number): string {
  if (resource === 'cpu') return formatMilli(amount);
  return isBytes(resource) ? formatBytes(amount) : String(amount);
}

function describeAmount(resource: string, amount: number): string {
  if (resource === 'cpu') return amount === 1_000 ? '1 core' : `${amount / 1_000} cores`;
  return isBytes(resource) ? describeBytes(amount) : String(amount);
}

export function summarizeShortage(resource: string): string {
  return resource === 'pods' ? 'at the pod limit' : `with too little ${resource}`;
}

export function explainShortage(nodeState: NodeState, resource: string, wanted: number): CheckFailure {
  const { name, allocatable } = nodeState.node;
  const capacity = allocatable.get(resource) ?? 0;
  const amount = wanted + (nodeState.used.get(resource) ?? 0) - capacity;
  const shortfall = { resource, amount, share: Math.min(1, amount / wanted) };
  if (capacity === 0) return { detail: `has no ${resource}`, remedy: `give ${name} ${resource}`, shortfall };
  if (resource === 'pods') {
    return { detail: `is full at ${capacity} pods`, remedy: `move ${amount} of its pods off ${name}`, shortfall };
  }
  const lacking = describeAmount(resource, amount);
  const free = freeOn(nodeState, resource);
  const request = isBytes(resource) && free > MEBIBYTE ? free - (free % MEBIBYTE) : free;
  const lower = `lower the pod's ${resource} request to ${formatAmount(resource, request)}`;
  const kept = nodeState.kept.get(resource);
  const note = kept ? ` (it keeps ${formatAmount(resource, kept)} for stopped pods whose volumes it holds)` : '';
  const detail = `is ${lacking} short of ${resource}${note}`;
  const nodeRemedy = `free ${lacking} of ${resource} on ${name}`;
  return { detail, remedy: free > 0 ? lower : nodeRemedy, nodeRemedy, shortfall };
}
