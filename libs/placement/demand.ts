import type { Node, NodeStatus } from '../../gen/berth/v1/cluster_pb.ts';
import type { Container } from '../../gen/berth/v1/container_pb.ts';
import type { PodSpec } from '../../gen/berth/v1/pod_pb.ts';
import { parseAmount } from '../resources/quantity.ts';

/** By resource name: thousandths of a core for "cpu", whole units for the rest. */
export type Amounts = ReadonlyMap<string, number>;

/** What a pod takes from its node. */
export interface Demand {
  /** Includes "pods", which is 1. */
  readonly amounts: Amounts;
  /** Such as "8080/TCP". */
  readonly hostPorts: readonly string[];
}

export function parseAmounts(quantities: Readonly<Record<string, string>>): Map<string, number> {
  return new Map(Object.entries(quantities).map(([resource, text]) => [resource, parseAmount(resource, text)]));
}

function requestsOf({ resources }: Container): Amounts {
  return parseAmounts({ ...resources?.limits, ...resources?.requests });
}

function combine(left: Amounts, right: Amounts, operation: (a: number, b: number) => number): Amounts {
  const result = new Map(left);
  for (const [resource, amount] of right) result.set(resource, operation(result.get(resource) ?? 0, amount));
  return result;
}

const sum = (left: Amounts, right: Amounts): Amounts => combine(left, right, (a, b) => a + b);

function measure(spec: PodSpec): Demand {
  // Init containers run one at a time, each beside the sidecars that started before it.
  let sidecars: Amounts = new Map();
  let initPeak: Amounts = new Map();
  for (const container of spec.initContainers) {
    const together = sum(sidecars, requestsOf(container));
    if (container.restartPolicy === 'Always') sidecars = together;
    initPeak = combine(initPeak, together, Math.max);
  }
  const steady = spec.containers.map(requestsOf).reduce(sum, sidecars);
  const amounts = sum(combine(steady, initPeak, Math.max), parseAmounts({ ...spec.overhead, pods: '1' }));

  const lasting = [...spec.initContainers.filter((each) => each.restartPolicy === 'Always'), ...spec.containers];
  const hostPorts = lasting
    .flatMap((container) => container.ports)
    .flatMap(({ hostPort, containerPort, protocol }) => {
      const port = hostPort || (spec.hostNetwork ? containerPort : 0);
      return port === 0 ? [] : [`${port}/${protocol || 'TCP'}`];
    });
  return { amounts: new Map([...amounts].filter(([, amount]) => amount > 0)), hostPorts };
}

const measured = new WeakMap<PodSpec, Demand>();

/** Kubernetes' effective requests. Pods that share a template share one spec, so it is measured once. */
export function demandOf(spec: PodSpec): Demand {
  const demand = measured.get(spec) ?? measure(spec);
  measured.set(spec, demand);
  return demand;
}

/** What a node has to give: its offer, and the extended resources its operator declared. */
export function allocatableOf(node: Node, offered: NodeStatus): Amounts {
  return parseAmounts({ ...node.spec?.extendedResources, ...offered.allocatable });
}
