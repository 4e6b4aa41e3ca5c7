// Encodes Services and Ingresses as entries of the routes feed.

import { clone } from '@bufbuild/protobuf';
import { IngressRouteSchema, ServiceRouteSchema } from '../../../gen/berth/internal/v1/routes_pb.ts';
import type { Secret } from '../../../gen/berth/v1/config_pb.ts';
import { type Ingress, type IngressSpec, IngressSpecSchema, type Service } from '../../../gen/berth/v1/network_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { keyOf, metaOf, revisionOf } from '../../../libs/model/resources/metadata.ts';
import {
  facesOutward,
  httpsOnlyAnnotations,
  type Restriction,
  restrictionsOf,
} from '../../../libs/model/routes/annotations.ts';
import { isTcp } from './endpoint.ts';

/** An apply refuses these annotations, but an older store or a backup may hold them. */
function accessRestrictionsOf(object: Ingress | Service): Restriction[] {
  return restrictionsOf(object).filter(({ limitsAccess }) => limitsAccess);
}

export function encodeService(service: Service): Uint8Array {
  const { namespace, name } = metaOf(service);
  const restrictions = accessRestrictionsOf(service);
  return toBinary(ServiceRouteSchema, {
    namespace,
    name,
    outward: facesOutward(service) && restrictions.length === 0,
    ports: service.spec?.ports.filter(isTcp),
    closedBy: restrictions.find(({ ofLoadBalancer }) => !ofLoadBalancer)?.annotation,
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
