// Where a pod and its ports are, in either mode.

import type { Container, ContainerPort } from '../../../../gen/berth/v1/container_pb.ts';
import type { PodSpec } from '../../../../gen/berth/v1/pod_pb.ts';
import { containersOf } from '../../../../libs/model/tenants/pod-specs.ts';
import type { NetworkPort } from '../../network/node-network.ts';
import { runtimeNameOf } from '../../runtimes/runtime.ts';
import type { NetworkState, PodState } from '../pod-state.ts';
import type { PodPorts } from '../ports.ts';

export interface PortAddress {
  readonly host: string;
  readonly port: number;
  /** Set when `port` is a host port: the declared one behind it. */
  readonly containerPort?: number;
}

/** The container on whose behalf a port is looked up. */
export interface PortUser {
  readonly name: string;
  /** On host ports: its address on the engine's network, if the node can reach that. */
  readonly address?: string;
}

/** Whether a container runs in its pod's sandbox, and not on the machine's own network. */
export function usesSandbox({ pod, network }: PodState, container: Container): boolean {
  if (network.mode === 'pod-network') return network.members.includes(container.name);
  return runtimeNameOf(container) === 'container' && !pod.spec.hostNetwork;
}

export function containersInSandbox(state: PodState): Container[] {
  return containersOf(state.pod.spec).filter((container) => usesSandbox(state, container));
}

/** An address that the container can bind. */
export function ownAddressOf(state: PodState, container: Container, nodeAddress: string): string {
  return (usesSandbox(state, container) && state.network.address) || nodeAddress;
}

/** For the status. Empty until it is known. */
export function podAddressOf(state: PodState, nodeAddress: string, hasRun: boolean): string {
  const { mode, address } = state.network;
  if (address !== undefined || mode !== 'host-ports') return address ?? '';
  // A pod from version 0.1 keeps the address that it reported until its sandbox has been found.
  return hasRun || containersInSandbox(state).length === 0 ? nodeAddress : '';
}

/** Whether the manifest names the host port of a container's port. */
function isFixed(spec: PodSpec, container: string, index: number): boolean {
  return Boolean(containersOf(spec).find(({ name }) => name === container)?.ports[index]?.hostPort);
}

export function networkPortsOf({ pod, ports }: PodState): NetworkPort[] {
  return [...(ports ?? [])].flatMap(([container, own]) =>
    own.flatMap(({ name, protocol, podPort, hostPort, hostIp }, index) => {
      const fixed = isFixed(pod.spec, container, index);
      return podPort ? { name, protocol: protocol || 'TCP', podPort, hostPort, hostIp, fixed } : [];
    }),
  );
}

/** A container's ports for the status, with a host port only where it leads to the pod. */
export function reportedPorts(
  { pod, ports, network }: PodState,
  container: string,
  publishes: boolean,
): ContainerPort[] {
  if (network.mode === 'undecided') return [];
  return (ports?.get(container) ?? []).map((port, index) =>
    port.podPort && !publishes && !isFixed(pod.spec, container, index) ? { ...port, hostPort: 0 } : port,
  );
}

/** `container`'s own ports come first. A number that nobody declared means the PORT of a host process that declares none. */
function findPort(ports: PodPorts, port: string | number, container: string): ContainerPort | undefined {
  const all = [...(ports.get(container) ?? []), ...[...ports.values()].flat()].filter(
    ({ protocol }) => (protocol || 'TCP') === 'TCP',
  );
  if (!/^\d+$/.test(String(port))) return all.find(({ name }) => name === port);
  const declared = all.find(({ containerPort }) => containerPort === Number(port));
  return declared ?? (ports.get(container) ?? all).find(({ containerPort }) => containerPort === 0);
}

/**
 * Where the node reaches a TCP port of a pod, by its name or number in the manifest. Undefined for one that is not
 * declared, unless the pod has an address at which any port is its own.
 */
export function portAddressOf(
  { ports, network }: { readonly ports: PodPorts | undefined; readonly network: NetworkState },
  nodeAddress: string,
  port: string | number,
  user?: PortUser,
): PortAddress | undefined {
  const found = ports && findPort(ports, port, user?.name ?? '');
  const podAddress = network.mode === 'pod-network' ? network.address : undefined;
  if (network.mode === 'undecided') return undefined;
  if (found?.podPort) return podAddress ? { host: podAddress, port: found.podPort } : undefined;
  if (found && user?.address) return { host: user.address, port: found.containerPort };
  if (found) return { host: found.hostIp || nodeAddress, port: found.hostPort, containerPort: found.containerPort };
  const host = user === undefined || network.members.includes(user.name) ? podAddress : user.address;
  return host && Number(port) > 0 && Number(port) < 65_536 ? { host, port: Number(port) } : undefined;
}
