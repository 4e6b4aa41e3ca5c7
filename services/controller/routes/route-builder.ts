import { type Endpoint, EndpointSchema } from '../../../gen/berth/internal/v1/routes_pb.ts';
import type { Secret } from '../../../gen/berth/v1/config_pb.ts';
import type { EndpointSlice, Endpoints } from '../../../gen/berth/v1/endpoints_pb.ts';
import type { Ingress, Service } from '../../../gen/berth/v1/network_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { addToGroup, removeFromGroup } from '../../../libs/basics/collections/maps.ts';
import type { Cidr } from '../../../libs/basics/net/ipv4.ts';
import type { PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { metaOf, splitKey } from '../../../libs/model/resources/metadata.ts';
import { createAliases } from '../../../libs/model/routes/aliases.ts';
import { routeKeys } from '../../../libs/model/routes/route-table.ts';
import { isExternalName, takesWrittenEndpoints } from '../../../libs/model/routes/services.ts';
import { endpointFor, isAddressable } from './endpoint.ts';
import { encodeIngress, encodeService } from './entries.ts';
import { createSelection } from './selection.ts';
import { writtenEndpointsOf } from './written-endpoints.ts';

interface RouteBuilderOptions {
  readonly pods: ReadonlyMap<string, PodRecord>;
  readonly services: ReadonlyMap<string, Service>;
  readonly ingresses: ReadonlyMap<string, Ingress>;
  readonly secrets: ReadonlyMap<string, Secret>;
  readonly endpoints: ReadonlyMap<string, Endpoints>;
  slicesOf(service: string): EndpointSlice[];
  serviceRange(): Cidr | undefined;
  /** Called with the value that an entry of the feed should now have, which may be unchanged. */
  write(key: string, value: Uint8Array | undefined): void;
  onCountChange(service: string): void;
  onUndeclaredPort(service: Service, targetPort: string): void;
  /** For an undeclared port that the pod network reaches, and no other machine does. */
  onUnpublishablePort(service: Service, targetPort: string): void;
}

/** Works out the routes. Each method takes the key of what changed, and looks only at what that can affect. */
interface RouteBuilder {
  podChanged(key: string): void;
  serviceChanged(key: string): void;
  /** Takes the key of the Service whose Endpoints or EndpointSlices have changed. */
  endpointsChanged(key: string): void;
  ingressChanged(key: string): void;
  secretChanged(key: string): void;
  endpointCount(service: string): number;
}

export function createRouteBuilder(options: RouteBuilderOptions): RouteBuilder {
  const { pods, services, ingresses, write } = options;
  const selection = createSelection();
  const aliases = createAliases();
  /** For each Service, the names of its endpoints. */
  const members = new Map<string, Set<string>>();

  const aliasName = (serviceKey: string, name: string): string => `${serviceKey}/${name}`;

  function setEndpoint(serviceKey: string, name: string, endpoint: Endpoint | undefined): void {
    if (Boolean(members.get(serviceKey)?.has(name)) !== (endpoint !== undefined)) options.onCountChange(serviceKey);
    (endpoint ? addToGroup : removeFromGroup)(members, serviceKey, name);
    if (endpoint === undefined) aliases.release(aliasName(serviceKey, name));
    write(routeKeys.endpoint(serviceKey, name), endpoint && toBinary(EndpointSchema, endpoint));
  }

  function endpointOfPod(serviceKey: string, podKey: string): Endpoint | undefined {
    const [service, pod] = [services.get(serviceKey), pods.get(podKey)];
    if (service === undefined || pod === undefined) return undefined;
    const { endpoint, undeclared, unpublishable } = endpointFor(service, pod, () =>
      aliases.of(aliasName(serviceKey, splitKey(podKey).name)),
    );
    for (const port of undeclared) options.onUndeclaredPort(service, port);
    for (const port of unpublishable) options.onUnpublishablePort(service, port);
    return endpoint;
  }

  function endpointsOf(key: string): Map<string, Endpoint | undefined> {
    const service = services.get(key);
    if (service && takesWrittenEndpoints(service)) {
      return writtenEndpointsOf(service, options.endpoints.get(key), options.slicesOf(key));
    }
    return new Map(selection.podsOf(key).map((pod) => [splitKey(pod).name, endpointOfPod(key, pod)]));
  }

  function endpointsChanged(key: string): void {
    const after = endpointsOf(key);
    for (const name of new Set([...(members.get(key) ?? []), ...after.keys()])) setEndpoint(key, name, after.get(name));
  }

  function ingressChanged(key: string): void {
    const ingress = ingresses.get(key);
    write(routeKeys.ingress(key), ingress && encodeIngress(ingress, options.secrets));
  }

  return {
    podChanged(key) {
      const pod = pods.get(key);
      const labelled =
        pod && isAddressable(pod) ? { namespace: pod.metadata.namespace, labels: pod.labels } : undefined;
      if (labelled === undefined && !selection.hasPod(key)) return;
      const before = selection.servicesOf(key);
      selection.setPod(key, labelled);
      const after = new Set(selection.servicesOf(key));
      for (const service of new Set([...before, ...after])) {
        setEndpoint(service, splitKey(key).name, after.has(service) ? endpointOfPod(service, key) : undefined);
      }
    },
    serviceChanged(key) {
      const service = services.get(key);
      const labels = service && !isExternalName(service) ? service.spec?.selector : undefined;
      selection.setService(key, labels && { ...splitKey(key), labels });
      write(routeKeys.service(key), service && encodeService(service, options.serviceRange()));
      endpointsChanged(key);
    },
    endpointsChanged,
    ingressChanged,
    secretChanged(key) {
      const { namespace, name } = splitKey(key);
      for (const [ingressKey, ingress] of ingresses) {
        if (metaOf(ingress).namespace !== namespace) continue;
        if (ingress.spec?.tls.some(({ secretName }) => secretName === name)) ingressChanged(ingressKey);
      }
    },
    endpointCount: (service) => members.get(service)?.size ?? 0,
  };
}
