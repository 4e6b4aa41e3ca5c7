// Encodes Services and Ingresses as entries of the routes feed.

import { isIPv4 } from 'node:net';
import { clone, create } from '@bufbuild/protobuf';
import { IngressRouteSchema, type ServiceRoute, ServiceRouteSchema } from '../../../gen/berth/internal/v1/routes_pb.ts';
import type { Secret } from '../../../gen/berth/v1/config_pb.ts';
import {
  type Ingress,
  type IngressSpec,
  IngressSpecSchema,
  type Service,
  ServiceSpecSchema,
} from '../../../gen/berth/v1/network_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { type Cidr, formatCidr, tryParseCidr } from '../../../libs/basics/net/ipv4.ts';
import { keyOf, metaOf, revisionOf } from '../../../libs/model/resources/metadata.ts';
import { httpsOnlyAnnotations, type Restriction, restrictionsOf } from '../../../libs/model/routes/annotations.ts';
import {
  DEFAULT_AFFINITY_SECONDS,
  facesOutward,
  isAssignable,
  isExternalName,
  isHeadless,
  isTcp,
  sourceRangesOf,
} from '../../../libs/model/routes/services.ts';

/** An apply refuses these annotations, but an older store or a backup may hold them. */
function accessRestrictionsOf(object: Ingress | Service): Restriction[] {
  return restrictionsOf(object).filter(({ limitsAccess }) => limitsAccess);
}

/** Whom its node ports and external addresses are open to. A router of 0.1 reads only `outward`, so ranges close it. */
function exposureOf(service: Service): Partial<Pick<ServiceRoute, 'outward' | 'sourceRanges' | 'externalIps'>> {
  if (isExternalName(service) || accessRestrictionsOf(service).length > 0) return {};
  const externalIps = service.spec?.externalIps.filter((address) => isIPv4(address)) ?? [];
  const written = sourceRangesOf(service);
  const ranges = written.flatMap((text) => tryParseCidr(text) ?? []);
  const isOpen = written.length === 0 || ranges.some(({ prefixLength }) => prefixLength === 0);
  if (isOpen) return { outward: facesOutward(service), externalIps };
  return ranges.length === 0 ? {} : { sourceRanges: [...new Set(ranges.map(formatCidr))], externalIps };
}

export function encodeService(service: Service, serviceRange: Cidr | undefined): Uint8Array {
  const { namespace, name } = metaOf(service);
  const { spec = create(ServiceSpecSchema) } = service;
  const affinitySeconds = spec.sessionAffinityConfig?.clientIp?.timeoutSeconds ?? DEFAULT_AFFINITY_SECONDS;
  return toBinary(ServiceRouteSchema, {
    namespace,
    name,
    ...exposureOf(service),
    ports: spec.ports.filter(isTcp),
    otherPorts: spec.ports.filter((port) => !isTcp(port)),
    closedBy: accessRestrictionsOf(service).find(({ ofLoadBalancer }) => !ofLoadBalancer)?.annotation,
    clusterIp: isAssignable(serviceRange, spec.clusterIp) ? spec.clusterIp : '',
    headless: isHeadless(service),
    externalName: spec.externalName.replace(/\.$/, ''),
    affinitySeconds: spec.sessionAffinity === 'ClientIP' ? affinitySeconds : 0,
    internalLocal: spec.internalTrafficPolicy === 'Local',
    externalLocal: spec.externalTrafficPolicy === 'Local',
  });
}

/** The same paths with no back ends. Routers cannot match a pattern, so its literal prefix is closed instead. */
function withoutBackends(open: IngressSpec): IngressSpec {
  const spec = clone(IngressSpecSchema, open);
  if (spec.defaultBackend) spec.defaultBackend.service = undefined;
  for (const path of spec.rules.flatMap(({ http }) => http?.paths ?? [])) {
    path.backend = undefined;
    path.path = path.path.replace(/\.?[*+?()[$|].*/, '');
  }
  return spec;
}

export function encodeIngress(ingress: Ingress, stored: ReadonlyMap<string, Secret>): Uint8Array {
  const { namespace, name, creationTimestamp } = metaOf(ingress);
  const secrets = [...new Set(ingress.spec?.tls.map(({ secretName }) => secretName))].flatMap((secret) => {
    const revision = revisionOf(stored.get(keyOf({ namespace, name: secret })));
    return revision === 0n ? [] : [{ name: secret, revision }];
  });
  const closedBy = accessRestrictionsOf(ingress)[0]?.annotation;
  const spec = closedBy && ingress.spec ? withoutBackends(ingress.spec) : ingress.spec;
  const httpsOnly = httpsOnlyAnnotations(ingress).length > 0;
  return toBinary(IngressRouteSchema, { namespace, name, creationTimestamp, spec, secrets, closedBy, httpsOnly });
}
