import type { Node, NodeStatus } from '../../../gen/berth/v1/cluster_pb.ts';
import type { Container } from '../../../gen/berth/v1/container_pb.ts';
import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import { getOrAdd } from '../../basics/collections/maps.ts';
import { parseAmount } from '../resources/quantity.ts';
import { formatHostPort } from './host-ports.ts';

/** By resource name: thousandths of a core for "cpu", whole units for the rest. */
export type Amounts = ReadonlyMap<string, number>;

/** What a pod takes from its node. */
export interface Demand {
  /** Includes "pods", which is 1. */
  readonly amounts: Amounts;
  /** Such as "8080/TCP", or "10.0.0.5:8080/TCP". Compare them with `hostPortsClash`. */
  readonly hostPorts: readonly string[];
}

export function parseAmounts(quantities: Readonly<Record<string, string>>): Map<string, number> {
  const amounts = new Map<string, number>();
  for (const resource in quantities) amounts.set(resource, parseAmount(resource, quantities[resource] ?? ''));
  return amounts;
}

function requestsOf({ resources }: Container): Map<string, number> {
  return parseAmounts({ ...resources?.limits, ...resources?.requests });
}

function addInto(total: Map<string, number>, amounts: Amounts): Map<string, number> {
  for (const [resource, amount] of amounts) total.set(resource, (total.get(resource) ?? 0) + amount);
  return total;
}

/** The sidecars and the main containers. */
export function longRunningContainers({ initContainers, containers }: PodSpec): Container[] {
  return [...initContainers.filter(({ restartPolicy }) => restartPolicy === 'Always'), ...containers];
}

function measure(spec: PodSpec): Demand {
  const amounts = new Map<string, number>();
  // Init containers run one at a time, each beside the sidecars that started before it.
  const peaks = spec.initContainers.map((container) =>
    container.restartPolicy === 'Always'
      ? addInto(amounts, requestsOf(container))
      : addInto(requestsOf(container), amounts),
  );
  for (const container of spec.containers) addInto(amounts, requestsOf(container));
  for (const peak of peaks) {
    for (const [resource, amount] of peak) amounts.set(resource, Math.max(amounts.get(resource) ?? 0, amount));
  }
  addInto(amounts, parseAmounts(spec.overhead)).set('pods', 1);
  for (const [resource, amount] of amounts) if (!(amount > 0)) amounts.delete(resource);

  const hostPorts = longRunningContainers(spec)
    .flatMap((container) => container.ports)
    .flatMap((declared) => {
      const port = declared.hostPort || (spec.hostNetwork ? declared.containerPort : 0);
      return port === 0 ? [] : [formatHostPort(port, declared)];
    });
  return { amounts, hostPorts };
}

const measured = new WeakMap<PodSpec, Demand>();

/** Kubernetes' effective requests. Pods that share a template share one spec, so it is measured once. */
export function demandOf(spec: PodSpec): Demand {
  return getOrAdd(measured, spec, () => measure(spec));
}

/** What a node has to give: its offer, and the extended resources its operator declared. */
export function allocatableOf(node: Node, offered: NodeStatus): Amounts {
  return parseAmounts({ ...node.spec?.extendedResources, ...offered.allocatable });
}
