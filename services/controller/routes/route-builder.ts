import { EndpointSchema } from '../../../gen/berth/internal/v1/routes_pb.ts';
import type { Secret } from '../../../gen/berth/v1/config_pb.ts';
import type { Ingress, Service } from '../../../gen/berth/v1/network_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import type { PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { metaOf, splitKey } from '../../../libs/model/resources/metadata.ts';
import { routeKeys } from '../../../libs/model/routes/route-table.ts';
import { endpointFor, isAddressable } from './endpoint.ts';
import { encodeIngress, encodeService } from './entries.ts';
import { createSelection } from './selection.ts';

interface RouteBuilderOptions {
  readonly pods: ReadonlyMap<string, PodRecord>;
  readonly services: ReadonlyMap<string, Service>;
  readonly ingresses: ReadonlyMap<string, Ingress>;
  readonly secrets: ReadonlyMap<string, Secret>;
  /** Called with the value that an entry of the feed should now have, which may be unchanged. */
  write(key: string, value: Uint8Array | undefined): void;
  onCountChange(service: string): void;
  onUndeclaredPort(service: Service, targetPort: string): void;
}

/** Works out the routes. Each method takes the key of what changed, and looks only at what that can affect. */
interface RouteBuilder {
  podChanged(key: string): void;
  serviceChanged(key: string): void;
  ingressChanged(key: string): void;
  secretChanged(key: string): void;
  endpointCount(service: string): number;
}

export function createRouteBuilder(options: RouteBuilderOptions): RouteBuilder {
  const { pods, services, ingresses, write } = options;
  const selection = createSelection();
  /** For each Service, the pods that are its endpoints. */
  const members = new Map<string, Set<string>>();

  function setEndpoint(serviceKey: string, podKey: string, selected: boolean): void {
    const service = services.get(serviceKey);
    const pod = pods.get(podKey);
    const result = selected && service && pod ? endpointFor(service, pod) : undefined;
    if (service) for (const port of result?.undeclared ?? []) options.onUndeclaredPort(service, port);
    const endpoint = result?.endpoint;
    const held = members.get(serviceKey) ?? new Set();
    if (held.has(podKey) !== (endpoint !== undefined)) options.onCountChange(serviceKey);
    if (endpoint) members.set(serviceKey, held.add(podKey));
    else if (held.delete(podKey) && held.size === 0) members.delete(serviceKey);
    write(routeKeys.endpoint(serviceKey, splitKey(podKey).name), endpoint && toBinary(EndpointSchema, endpoint));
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
      for (const service of new Set([...before, ...after])) setEndpoint(service, key, after.has(service));
    },
    serviceChanged(key) {
      const service = services.get(key);
      selection.setService(key, service && { ...splitKey(key), labels: service.spec?.selector ?? {} });
      write(routeKeys.service(key), service && encodeService(service));
      const after = new Set(selection.podsOf(key));
      for (const pod of new Set([...(members.get(key) ?? []), ...after])) setEndpoint(key, pod, after.has(pod));
    },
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
