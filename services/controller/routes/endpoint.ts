import { create } from '@bufbuild/protobuf';
import { type Endpoint, EndpointSchema } from '../../../gen/berth/internal/v1/routes_pb.ts';
import type { ContainerPort } from '../../../gen/berth/v1/container_pb.ts';
import type { Service, ServicePort } from '../../../gen/berth/v1/network_pb.ts';
import { isFinal, isReady, isTerminating, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { controllerOf, metaOf } from '../../../libs/model/resources/metadata.ts';

export function isTcp({ protocol }: { protocol: string }): boolean {
  return protocol === '' || protocol === 'TCP';
}

/** Whether any Service could send to the pod. */
export function isAddressable(pod: PodRecord): boolean {
  return Boolean(pod.status?.podIp) && !isFinal(pod.status) && !isTerminating(pod);
}

function publishedPorts({ status }: PodRecord): ContainerPort[] {
  const containers = [...(status?.containerStatuses ?? []), ...(status?.initContainerStatuses ?? [])];
  return containers.flatMap(({ ports }) => ports).filter((port) => port.hostPort > 0 && isTcp(port));
}

function hostPortFor(port: ServicePort, published: readonly ContainerPort[], hostNetwork: boolean): number | undefined {
  const target = port.targetPort || String(port.port);
  const declared = published.find(({ name, containerPort }) => name === target || String(containerPort) === target);
  // A host process that declares no port listens on its PORT, whatever the Service calls it.
  const assigned = published.find(({ containerPort }) => containerPort === 0);
  return (declared ?? assigned)?.hostPort ?? (hostNetwork && /^\d+$/.test(target) ? Number(target) : undefined);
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
}

/** The endpoint that an addressable pod gives a Service that selects it. */
export function endpointFor(service: Service, pod: PodRecord): EndpointResult {
  if (!isReady(pod.status) && !service.spec?.publishNotReadyAddresses) return { endpoint: undefined, undeclared: [] };
  const published = publishedPorts(pod);
  const hostname = hostnameUnder(service, pod);
  const podPorts = hostname ? published : [];
  const endpoint = create(EndpointSchema, { address: pod.status?.podIp, hostname, podPorts });
  const undeclared: string[] = [];
  for (const port of service.spec?.ports.filter(isTcp) ?? []) {
    const hostPort = hostPortFor(port, published, pod.spec.hostNetwork);
    if (hostPort === undefined) undeclared.push(port.targetPort || String(port.port));
    else endpoint.hostPorts[port.port] = hostPort;
  }
  const useless = undeclared.length > 0 && Object.keys(endpoint.hostPorts).length === 0 && hostname === '';
  return { endpoint: useless ? undefined : endpoint, undeclared };
}
