import { isIP } from 'node:net';
import type { Ingress, IngressBackend, IngressPath, IngressSpec } from '../../../../gen/berth/v1/network_pb.ts';
import { addToGroup } from '../../../basics/collections/maps.ts';
import { quote } from '../../../basics/text/wording.ts';
import { formatList } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { metaOf } from '../../../model/resources/metadata.ts';
import { httpsOnlyAnnotations, isForIngressController } from '../../../model/routes/annotations.ts';
import { conflictGuard } from '../../../transport/store/conflict-guard.ts';
import { NOT_FOR_TENANTS } from '../../admission/confinement.ts';
import { checkName, checkOptionalName, nameForms } from '../../admission/names.ts';
import { refuseRestrictions } from '../../admission/route-annotations.ts';
import { checkChoice, checkPort, isPresent } from '../../admission/values.ts';
import { defineKind, TENANTS_WRITE } from '../definition.ts';
import type { Draft, WriteRequest } from '../requests.ts';

function checkHost(host: string, field: Field): void {
  if (isIP(host)) field.refuse('must be a host name, not an address');
  else checkName(host.replace(/^\*\./, ''), field, nameForms.subdomain);
}

function checkBackend(backend: IngressBackend | undefined, field: Field): void {
  const service = backend?.service;
  if (!isPresent(service, field.at('service'))) return;
  checkName(service.name, field.at('service.name'), nameForms.label);
  const { name = '', number = 0 } = service.port ?? {};
  if ((name === '') === (number === 0)) field.at('service.port').refuseMissing('needs either a name or a number');
  else if (name === '') checkPort(number, field.at('service.port.number'));
  else checkName(name, field.at('service.port.name'), nameForms.label);
}

function admitIngressPath(path: IngressPath, field: Field): void {
  checkChoice(path.pathType, field.at('pathType'), ['Prefix', 'Exact', 'ImplementationSpecific']);
  if (path.pathType === 'ImplementationSpecific') {
    path.path ||= '/';
    if (/[*()$|]/.test(path.path)) field.at('path').warn('is matched as a plain prefix, not as a pattern');
  }
  if (!/^\/\S*$/.test(path.path)) field.at('path').refuse(`${quote(path.path)} must start with "/" and have no spaces`);
  checkBackend(path.backend, field.at('backend'));
}

function checkIngressAnnotations(ingress: Ingress, root: Field): void {
  const annotations = root.at('metadata.annotations');
  const httpsOnly = httpsOnlyAnnotations(ingress);
  const handled = new Set([...refuseRestrictions(ingress, root), ...httpsOnly]);
  for (const key of Object.keys(ingress.metadata?.annotations ?? {})) {
    if (handled.has(key) || !isForIngressController(key)) continue;
    annotations.item(key).warn("is meant for another controller; Berth's routers ignore it");
  }
  for (const key of ingress.spec?.tls.length ? [] : httpsOnly) {
    annotations.item(key).warn('sends clients to HTTPS, which needs spec.tls or a proxy in front');
  }
}

function admitIngress(spec: IngressSpec, field: Field): void {
  if (spec.defaultBackend) checkBackend(spec.defaultBackend, field.at('defaultBackend'));
  else if (spec.rules.length === 0) field.refuseMissing('needs rules or a defaultBackend');
  field.each('rules', spec.rules, ({ host, http }, item) => {
    if (host !== '') checkHost(host, item.at('host'));
    if (http?.paths.length === 0) item.at('http.paths').refuseMissing('needs at least one path');
    item.at('http').each('paths', http?.paths ?? [], admitIngressPath);
  });
  field.each('tls', spec.tls, ({ hosts, secretName }, item) => {
    item.each('hosts', hosts, checkHost);
    if (secretName === '') item.warn('has no secretName, so it gives these hosts no certificate');
    checkOptionalName(secretName, item.at('secretName'), nameForms.subdomain);
  });
}

const routedHosts = ({ spec }: Ingress): string[] => spec?.rules.map(({ host }) => host) ?? [];

/** "a.b.c", "b.c" and "c". No Domain has a name longer than a host's may be. */
function domainsAbove(host: string): string[] {
  const labels = host.length > nameForms.subdomain.maxLength ? [] : host.split('.');
  return labels.map((_, index) => labels.slice(index).join('.'));
}

/** A tenant needs a Domain for each host name, and shares none with another namespace. */
async function checkTenantHosts(drafts: readonly Draft<Ingress>[], request: WriteRequest): Promise<void> {
  const confined = drafts.filter((draft) => request.tenantOf(draft));
  if (confined.length === 0) return;
  const guard = await conflictGuard(request.store, 'hosts');
  for (const { guards } of drafts) guards.push(guard);
  const hosts = confined.flatMap(({ object }) => [
    ...routedHosts(object),
    ...(object.spec?.tls.flatMap((tls) => tls.hosts) ?? []),
  ]);
  const domains = await request.getAfterwards(kinds.Domain, hosts.flatMap(domainsAbove));
  const routers = new Map<string, Set<string>>();
  for (const ingress of await request.find(kinds.Ingress, hosts)) {
    for (const host of routedHosts(ingress)) addToGroup(routers, host, metaOf(ingress).namespace);
  }

  for (const { object, root } of confined) {
    const { namespace } = metaOf(object);
    function checkMayUse(host: string, field: Field): void {
      // The nearest Domain decides.
      const domain = domainsAbove(host)
        .map((name) => domains.get(name))
        .find(Boolean)?.spec;
      const isGranted =
        domain && [domain.owner, ...domain.delegates].some((each) => each === namespace || each === '*');
      // Under a shared Domain, a longer path would otherwise take a part of someone else's site.
      const isTaken = [...(routers.get(host) ?? [])].some((each) => each !== namespace);
      if (host === '' || host.startsWith('*')) field.refuse("must be one whole host name in a tenant's namespace");
      else if (!isGranted) field.refuse(`no Domain gives ${host} to namespace ${namespace}`);
      else if (isTaken) field.refuse(`${host} is already routed by another namespace`);
    }
    const field = root.at('spec');
    field.each('rules', object.spec?.rules ?? [], ({ host }, item) => checkMayUse(host, item.at('host')));
    field.each('tls', object.spec?.tls ?? [], ({ hosts }, item) =>
      item.each('hosts', hosts.length ? hosts : [''], checkMayUse),
    );
  }
}

export const ingressDefinition = defineKind(kinds.Ingress, {
  admit: checkIngressAnnotations,
  admitSpec: admitIngress,
  admitInCluster: checkTenantHosts,
  roles: TENANTS_WRITE,
  confine({ object, root }) {
    if (object.spec?.defaultBackend) root.at('spec.defaultBackend').refuse(NOT_FOR_TENANTS);
  },
  indexTerms: routedHosts,
  columns: {
    HOSTS: ({ spec }) => spec?.rules.map(({ host }) => host || '*').join(',') || '*',
    TLS: ({ spec }) => formatList(spec?.tls.map(({ secretName }) => secretName)),
  },
});
