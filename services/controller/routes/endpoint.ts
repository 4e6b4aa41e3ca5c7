import { isIPv4 } from 'node:net';
import { create } from '@bufbuild/protobuf';
import { type Endpoint, EndpointSchema, TargetSchema } from '../../../gen/berth/internal/v1/routes_pb.ts';
import type { ContainerPort } from '../../../gen/berth/v1/container_pb.ts';
import type { Service, ServicePort } from '../../../gen/berth/v1/network_pb.ts';
import { isFinal, isReady, isTerminating, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { controllerOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { isHeadless, isTcp, protocolOf } from '../../../libs/model/routes/services.ts';

interface AddressAndPort {
  readonly address: string;
  readonly port: number;
}

/** Where one port of a pod is reached. */
interface Listening {
  readonly onPodNetwork?: AddressAndPort;
  readonly onHost?: AddressAndPort;
  /** The pod does not declare the port, so no node publishes it. */
  readonly isUnpublishable?: boolean;
}

/** Whether any Service could send to the pod. */
export function isAddressable(pod: PodRecord): boolean {
  return Boolean(pod.status?.podIp) && !isFinal(pod.status) && !isTerminating(pod);
}

const nodeAddressOf = ({ status }: PodRecord): string => status?.hostIp || status?.podIp || '';
const podAddressOf = ({ status }: PodRecord): string =>
  status?.onPodNetwork && isIPv4(status.podIp) ? status.podIp : '';

const targetPortOf = ({ targetPort, port }: ServicePort): string => targetPort || String(port);

/** Published TCP ports come first: an agent of 0.1 takes the first with a number for one. */
function declaredPorts({ status }: PodRecord): ContainerPort[] {
  const containers = [...(status?.containerStatuses ?? []), ...(status?.initContainerStatuses ?? [])];
  const rank = (port: ContainerPort): number => (port.hostPort > 0 && isTcp(port) ? 0 : 1);
  return containers.flatMap(({ ports }) => ports).sort((a, b) => rank(a) - rank(b));
}

function publishedAt({ hostIp, hostPort }: ContainerPort, nodeAddress: string): AddressAndPort | undefined {
  const address = ['', '0.0.0.0', '::'].includes(hostIp) ? nodeAddress : hostIp;
  // On any other machine, such an address would lead somewhere else.
  const isPrivate = address !== nodeAddress && (!isIPv4(address) || /^(127|169\.254)\./.test(address));
  return hostPort === 0 || isPrivate ? undefined : { address, port: hostPort };
}

/** Undefined if the pod would have to declare the port, and does not. */
function listeningFor(port: ServicePort, pod: PodRecord, ports: readonly ContainerPort[]): Listening | undefined {
  const [podAddress, nodeAddress] = [podAddressOf(pod), nodeAddressOf(pod)];
  const target = targetPortOf(port);
  const isTarget = (each: ContainerPort): boolean =>
    protocolOf(each) === protocolOf(port) && (each.name === target || String(each.containerPort) === target);
  // A host process that declares no port listens on its PORT, whatever the Service calls it.
  const found = ports.find(isTarget) ?? ports.find(({ containerPort }) => containerPort === 0);
  if (found) {
    const onPodNetwork = podAddress && found.podPort ? { address: podAddress, port: found.podPort } : undefined;
    return { onPodNetwork, onHost: publishedAt(found, nodeAddress) };
  }
  if (!/^\d+$/.test(target)) return undefined;
  if (podAddress) return { onPodNetwork: { address: podAddress, port: Number(target) }, isUnpublishable: true };
  return pod.spec.hostNetwork ? { onHost: { address: nodeAddress, port: Number(target) } } : undefined;
}

/** The name a pod has under a Service, as in "db-0.db". */
function hostnameUnder(service: Service, { spec, metadata }: PodRecord): string {
  if (spec.subdomain !== metaOf(service).name) return '';
  return spec.hostname || (controllerOf(metadata)?.kind === 'StatefulSet' ? metadata.name : '');
}

interface EndpointResult {
  /** Missing when the pod serves nothing of the Service. */
  readonly endpoint: Endpoint | undefined;
  /** Target ports that the pod does not declare, and that therefore cannot be reached. */
  readonly undeclared: readonly string[];
  /** Undeclared TCP ports that only machines with the pod network reach. */
  readonly unpublishable: readonly string[];
}

const NOT_READY: EndpointResult = { endpoint: undefined, undeclared: [], unpublishable: [] };

/** The endpoint that an addressable pod gives a Service that selects it. `alias` is called only if it needs one. */
export function endpointFor(service: Service, pod: PodRecord, alias: () => string): EndpointResult {
  if (!isReady(pod.status) && !service.spec?.publishNotReadyAddresses) return NOT_READY;
  const ports = declaredPorts(pod);
  const hostname = hostnameUnder(service, pod);
  const served = (service.spec?.ports ?? []).map((port) => ({ port, at: listeningFor(port, pod, ports) }));
  const undeclared = served.flatMap(({ port, at }) => (at ? [] : targetPortOf(port)));
  const unpublishable = served.flatMap(({ port, at }) =>
    at?.isUnpublishable && isTcp(port) ? targetPortOf(port) : [],
  );

  // An endpoint has one address for all its host ports. That is its node's, unless every port names another.
  const published = served.flatMap(({ port, at }) => (isTcp(port) && at?.onHost?.address) || []);
  const address = published.includes(nodeAddressOf(pod)) ? nodeAddressOf(pod) : (published[0] ?? nodeAddressOf(pod));
  const endpoint = create(EndpointSchema, { address, hostname, node: pod.node });
  for (const { port, at } of served) {
    const target = at?.onPodNetwork ?? at?.onHost;
    if (target)
      endpoint.targets.push(create(TargetSchema, { protocol: protocolOf(port), servicePort: port.port, ...target }));
    if (isTcp(port) && at?.onHost?.address === address) endpoint.hostPorts[port.port] = at.onHost.port;
  }
  if (served.length > 0 && endpoint.targets.length === 0 && hostname === '') {
    return { endpoint: undefined, undeclared, unpublishable };
  }

  const isNamed = hostname !== '' || isHeadless(service);
  if (isNamed) endpoint.podPorts = ports;
  if (pod.spec.hostNetwork && isIPv4(nodeAddressOf(pod))) endpoint.dnsAddress = nodeAddressOf(pod);
  else endpoint.dnsAddress = podAddressOf(pod) || (isNamed ? alias() : '');
  return { endpoint, undeclared, unpublishable };
}
