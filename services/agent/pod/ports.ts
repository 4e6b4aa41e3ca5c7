import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { createServer } from 'node:net';
import { create } from '@bufbuild/protobuf';
import { type Container, type ContainerPort, ContainerPortSchema } from '../../../gen/berth/v1/container_pb.ts';
import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { containersOf } from '../../../libs/model/tenants/pod-specs.ts';
import { runtimeNameOf } from '../runtimes/runtime.ts';
import type { PortRange } from '../settings.ts';
import { isSidecar } from './pod-state.ts';

/** On the pod network, the PORT of a host process that names none. It is the next free one if the pod uses this. */
const DEFAULT_POD_PORT = 8080;

export type PodPorts = ReadonlyMap<string, readonly ContainerPort[]>;

interface Holder {
  readonly uid: string;
  /** The manifest names this port. Admission keeps such pods apart, and lets two protocols share a number. */
  readonly fixed: boolean;
}

/** By host port, for the whole process. Its nodes share a machine, and a pod may not be listening on its port yet. */
const holders = new Map<number, Holder>();

/** The port that a manifest names has been given to another pod. */
export class PortTaken extends Error {}

function checkedPorts({ startupProbe, readinessProbe, livenessProbe, lifecycle }: Container): number[] {
  const probed = [startupProbe, readinessProbe, livenessProbe].map(
    (probe) => probe?.httpGet?.port ?? probe?.tcpSocket?.port ?? probe?.grpc?.port,
  );
  const hooked = [lifecycle?.postStart, lifecycle?.preStop].map((hook) => hook?.httpGet?.port);
  return [...new Set([...probed, ...hooked].map(Number).filter((port) => port > 0))];
}

/** The PORT that a host process sets for itself, or 0. */
function chosenPortOf({ env }: Container): number {
  const chosen = Number(env.findLast(({ name }) => name === 'PORT')?.value);
  return Number.isInteger(chosen) && chosen > 0 && chosen < 65_536 ? chosen : 0;
}

/** The ports a container needs, with a host port of 0 where any will do. A member is on the pod network. */
function portsWanted(spec: PodSpec, container: Container, isMember = false): ContainerPort[] {
  const port = (containerPort: number, hostPort = 0): ContainerPort =>
    create(ContainerPortSchema, { containerPort, hostPort, protocol: 'TCP' });
  let ports = container.ports;
  if (runtimeNameOf(container) === 'container') {
    // Probes come from the node, so on host ports one that only they name must be published too.
    const declared = new Set(containersOf(spec).flatMap((each) => each.ports.map((own) => own.containerPort)));
    const probed = isMember ? [] : checkedPorts(container).filter((number) => !declared.has(number));
    ports = [...ports, ...probed.map((number) => port(number))];
  } else if (ports.length === 0 && (isSidecar(container) || spec.containers.includes(container))) {
    ports = [port(0, isMember ? 0 : chosenPortOf(container))];
  }
  return ports.map((each) => {
    const hostPort = each.hostPort || (spec.hostNetwork ? each.containerPort : 0);
    return { ...each, hostPort, hostIp: hostPort && each.hostIp !== '0.0.0.0' ? each.hostIp : '', podPort: 0 };
  });
}

/** Gives each member's port its number at the pod's address. A host process is told its own, so it can yield to another. */
function assignPodPorts(members: readonly Container[], ports: PodPorts): void {
  const all = members.flatMap((container) =>
    (ports.get(container.name) ?? []).map((port) => ({
      port,
      wanted: port.containerPort || chosenPortOf(container),
      yields: runtimeNameOf(container) === 'process',
    })),
  );
  const isTaken = (number: number, { protocol }: ContainerPort): boolean =>
    all.some(({ port }) => port.podPort === number && (port.protocol || 'TCP') === (protocol || 'TCP'));
  for (const { port, wanted, yields } of all) if (!yields) port.podPort = wanted;
  for (const { port, wanted } of all) if (!isTaken(wanted, port)) port.podPort ||= wanted;
  for (const { port } of all) {
    for (let number = DEFAULT_POD_PORT; port.podPort === 0; number++) if (!isTaken(number, port)) port.podPort = number;
  }
}

function canListen(port: number, protocol: string, host: string | undefined): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = protocol === 'UDP' ? createSocket('udp4').bind(port) : createServer().listen(port, host);
    socket.once('error', () => {
      socket.close();
      resolve(false);
    });
    socket.once('listening', () => socket.close(() => resolve(true)));
  });
}

async function reserve(uid: string, port: number, protocol: string): Promise<boolean> {
  if ((holders.get(port)?.uid ?? uid) !== uid) return false;
  holders.set(port, { uid, fixed: false });
  // On macOS, listening on every address succeeds even when another program has the port on loopback.
  const isFree = (await canListen(port, protocol, '127.0.0.1')) && (await canListen(port, protocol, undefined));
  // A running pod that has this port may have been adopted meanwhile.
  if (holders.get(port)?.uid !== uid) return false;
  if (!isFree) holders.delete(port);
  return isFree;
}

function reserveFixed(uid: string, port: number): void {
  const holder = holders.get(port);
  if (holder && holder.uid !== uid && !holder.fixed) {
    throw new PortTaken(`host port ${port} was assigned to another pod; choose one outside the agent's --pod-ports`);
  }
  holders.set(port, { uid, fixed: true });
}

async function reserveAny(uid: string, protocol: string, { first, last }: PortRange): Promise<number> {
  const size = last - first + 1;
  // From a random start, so that a port just given up is not reused while a router may still send to it.
  for (let offset = 0, start = randomInt(size); offset < size; offset++) {
    const port = first + ((start + offset) % size);
    if (!holders.has(port) && (await reserve(uid, port, protocol))) return port;
  }
  throw new BerthError('ResourceExhausted', `no host port is free in ${first}-${last}`);
}

/** Gives each of a container's ports a host port, keeping those in `earlier` that are still free. */
export async function assignContainerPorts(
  uid: string,
  spec: PodSpec,
  container: Container,
  { range, earlier, isMember }: { range: PortRange; earlier: PodPorts | undefined; isMember?: boolean },
): Promise<ContainerPort[]> {
  const ports = portsWanted(spec, container, isMember);
  for (const [index, port] of ports.entries()) {
    const before = earlier?.get(container.name)?.[index]?.hostPort;
    if (port.hostPort === 0 && before && (await reserve(uid, before, port.protocol))) port.hostPort = before;
    port.hostPort ||= await reserveAny(uid, port.protocol, range);
  }
  return ports;
}

/** The same for a whole pod, of which nothing runs. The ports of `members`, which are on the pod network, get pod ports too. */
export async function assignPorts(
  uid: string,
  spec: PodSpec,
  range: PortRange,
  earlier?: PodPorts,
  members: readonly string[] = [],
): Promise<PodPorts> {
  const containers = containersOf(spec);
  const isMember = ({ name }: Container): boolean => members.includes(name);
  for (const { hostPort } of containers.flatMap((each) => portsWanted(spec, each, isMember(each)))) {
    if (hostPort > 0) reserveFixed(uid, hostPort);
  }
  const assigned = new Map<string, ContainerPort[]>();
  for (const each of containers)
    assigned.set(each.name, await assignContainerPorts(uid, spec, each, { range, earlier, isMember: isMember(each) }));
  assignPodPorts(containers.filter(isMember), assigned);
  return assigned;
}

/** New ports for the containers that have an image. Those in `held` that they give up are released. */
export async function replacePublishedPorts(
  uid: string,
  spec: PodSpec,
  held: PodPorts,
  range: PortRange,
): Promise<PodPorts> {
  const replaced = new Map<string, ContainerPort[]>();
  for (const container of containersOf(spec).filter((each) => runtimeNameOf(each) === 'container')) {
    replaced.set(container.name, await assignContainerPorts(uid, spec, container, { range, earlier: undefined }));
  }
  for (const { hostPort } of [...replaced.keys()].flatMap((name) => held.get(name) ?? [])) {
    const holder = holders.get(hostPort);
    if (holder?.uid === uid && !holder.fixed) holders.delete(hostPort);
  }
  return replaced;
}

/** Reserves the ports that a pod has saved. A `running` pod is using them, and so overrides any other holder. */
export function holdPorts(uid: string, spec: PodSpec, ports: PodPorts, { running }: { running: boolean }): void {
  for (const container of containersOf(spec)) {
    const wanted = portsWanted(spec, container);
    for (const [index, { hostPort }] of (ports.get(container.name) ?? []).entries()) {
      if (running || !holders.has(hostPort))
        holders.set(hostPort, { uid, fixed: wanted[index]?.hostPort === hostPort });
    }
  }
}

export function releasePorts(uid: string): void {
  for (const [port, holder] of holders) if (holder.uid === uid) holders.delete(port);
}
