import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import { type Amounts, demandOf } from '../../../libs/model/pods/demand.ts';
import { hostPortsClash } from '../../../libs/model/pods/host-ports.ts';
import { describeBytes, formatMilli } from '../../../libs/model/resources/quantity.ts';
import type { PodFailure } from './pod-state.ts';

function describe(resource: string, amount: number): string {
  if (resource === 'cpu') return formatMilli(amount);
  return resource === 'memory' ? describeBytes(amount) : String(amount);
}

/** Why a pod cannot run beside `others`, if it cannot. Resources that the operator declares are not checked here. */
export function refusalOf(spec: PodSpec, others: readonly PodSpec[], allocatable: Amounts): PodFailure | undefined {
  const demand = demandOf(spec);
  const taken = others.map(demandOf);
  for (const [resource, total] of allocatable) {
    const wanted = demand.amounts.get(resource) ?? 0;
    const used = taken.reduce((sum, { amounts }) => sum + (amounts.get(resource) ?? 0), 0);
    const free = Math.max(0, total - used);
    if (wanted <= free) continue;
    const message = `the pod needs ${describe(resource, wanted)} ${resource}, and the node has ${describe(resource, free)} free`;
    return { reason: `OutOf${resource}`, message };
  }
  const busy = demand.hostPorts.find((port) =>
    taken.some(({ hostPorts }) => hostPorts.some((held) => hostPortsClash(held, port))),
  );
  return busy ? { reason: 'NodePorts', message: `another pod on the node has host port ${busy}` } : undefined;
}
