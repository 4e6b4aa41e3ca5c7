import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { createServer } from 'node:net';
import { create } from '@bufbuild/protobuf';
import { type Container, type ContainerPort, ContainerPortSchema } from '../../../gen/berth/v1/container_pb.ts';
import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import { BerthError } from '../../../libs/errors/berth-error.ts';
import { containersOf } from '../../../libs/tenants/pod-specs.ts';
import { runtimeNameOf } from '../runtime.ts';
import type { PortRange } from '../settings.ts';
import { isSidecar } from './pod-state.ts';

type PodPorts = ReadonlyMap<string, readonly ContainerPort[]>;

/** By host port, the uid of its pod. Nodes in one process share a machine, and a pod is slow to start listening. */
const holders = new Map<number, string>();

function checkedPorts({ startupProbe, readinessProbe, livenessProbe, lifecycle }: Container): number[] {
  const probed = [startupProbe, readinessProbe, livenessProbe].map(
    (probe) => probe?.httpGet?.port ?? probe?.tcpSocket?.port ?? probe?.grpc?.port,
  );
  const hooked = [lifecycle?.postStart, lifecycle?.preStop].map((hook) => hook?.httpGet?.port);
  return [...new Set([...probed, ...hooked].map(Number).filter((port) => port > 0))];
}

/** The ports a container needs, with a host port of 0 where any will do. */
function portsWanted(spec: PodSpec, container: Container): ContainerPort[] {
  const port = (containerPort: number, hostPort = 0): ContainerPort =>
    create(ContainerPortSchema, { containerPort, hostPort, protocol: 'TCP' });
  let ports = container.ports;
  if (runtimeNameOf(container) === 'container') {
    // Probes come from the node, so a port that only they name must be published too.
    const declared = new Set(containersOf(spec).flatMap((each) => each.ports.map((own) => own.containerPort)));
    ports = [...ports, ...checkedPorts(container).flatMap((number) => (declared.has(number) ? [] : port(number)))];
  } else if (ports.length === 0 && (isSidecar(container) || spec.containers.includes(container))) {
    const chosen = Number(container.env.findLast(({ name }) => name === 'PORT')?.value);
    ports = [port(0, Number.isInteger(chosen) && chosen > 0 && chosen < 65_536 ? chosen : 0)];
  }
  return ports.map((each) => ({ ...each, hostPort: each.hostPort || (spec.hostNetwork ? each.containerPort : 0) }));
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

async function claim(uid: string, port: number, protocol: string): Promise<boolean> {
  holders.set(port, uid);
  // On macOS, listening on every address succeeds even when another program has the port on loopback.
  if ((await canListen(port, protocol, '127.0.0.1')) && (await canListen(port, protocol, undefined))) return true;
  holders.delete(port);
  return false;
}

async function claimAny(uid: string, protocol: string, { first, last }: PortRange): Promise<number> {
  const size = last - first + 1;
  // From a random start, so that a port just given up is not reused while a router may still send to it.
  for (let step = 0, start = randomInt(size); step < size; step++) {
    const port = first + ((start + step) % size);
    if (!holders.has(port) && (await claim(uid, port, protocol))) return port;
  }
  throw new BerthError('ResourceExhausted', `no host port is free in ${first}-${last}`);
}

/** Gives every port a host port, keeping those in `earlier` that are still free. */
export async function assignPorts(uid: string, spec: PodSpec, range: PortRange, earlier?: PodPorts): Promise<PodPorts> {
  const assigned = new Map(containersOf(spec).map((container) => [container.name, portsWanted(spec, container)]));
  holdPorts(uid, assigned);
  for (const [name, ports] of assigned) {
    for (const [index, port] of ports.entries()) {
      const before = earlier?.get(name)?.[index]?.hostPort;
      if (port.hostPort === 0 && before && (await claim(uid, before, port.protocol))) port.hostPort = before;
      port.hostPort ||= await claimAny(uid, port.protocol, range);
    }
  }
  return assigned;
}

export function holdPorts(uid: string, ports: PodPorts): void {
  for (const { hostPort } of [...ports.values()].flat()) if (hostPort > 0) holders.set(hostPort, uid);
}

export function releasePorts(uid: string): void {
  for (const [port, holder] of holders) if (holder === uid) holders.delete(port);
}

/**
 * The host port behind a TCP port's name or number. `container`'s own ports are tried first. A number that nobody
 * declared means the PORT of a host process that declares none.
 */
export function hostPortOf(ports: PodPorts, port: string | number, container = ''): number | undefined {
  const all = [...(ports.get(container) ?? []), ...[...ports.values()].flat()].filter(
    (each) => each.protocol !== 'UDP',
  );
  if (!/^\d+$/.test(String(port))) return all.find(({ name }) => name === port)?.hostPort;
  const declared = all.find(({ containerPort }) => containerPort === Number(port));
  const undeclared = (ports.get(container) ?? all).find(({ containerPort }) => containerPort === 0);
  return (declared ?? undeclared)?.hostPort;
}

/** The same ports as they are reached at a container's own address. */
export function unpublished(ports: PodPorts = new Map()): PodPorts {
  return new Map(
    [...ports].map(([name, own]) => [name, own.map((port) => ({ ...port, hostPort: port.containerPort }))]),
  );
}
