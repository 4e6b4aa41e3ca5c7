import { isIP } from 'node:net';
import type { Ingress, IngressBackend, IngressPath, Service, ServicePort } from '../../../gen/berth/v1/network_pb.ts';
import { quote } from '../../basics/text/wording.ts';
import type { Field } from '../../model/resources/field.ts';
import { httpsOnlyAnnotations, isForIngressController, restrictionsOf } from '../../model/routes/annotations.ts';
import { PROTOCOLS } from './container.ts';
import { checkLabels, checkName, checkOptionalName, nameForms } from './names.ts';
import { checkChoice, checkPort, createUniqueCheck, isPresent } from './values.ts';

/** Returns the annotations that it has refused. */
function refuseRestrictions(object: Ingress | Service, root: Field): string[] {
  return restrictionsOf(object).map(({ annotation, harm }) => {
    const message = `is not supported: ${harm}; remove it if that is what you want`;
    root.at('metadata.annotations').item(annotation).refuse(message);
    return annotation;
  });
}

function admitServicePort(port: ServicePort, field: Field): void {
  port.protocol ||= 'TCP';
  checkOptionalName(port.name, field.at('name'), nameForms.label);
  checkPort(port.port, field.at('port'));
  if (port.targetPort === '' || port.targetPort === '0') port.targetPort = String(port.port);
  else if (/^-?\d+$/.test(port.targetPort)) checkPort(Number(port.targetPort), field.at('targetPort'));
  else checkName(port.targetPort, field.at('targetPort'), nameForms.port);
  if (port.nodePort !== 0) checkPort(port.nodePort, field.at('nodePort'));
  if (checkChoice(port.protocol, field.at('protocol'), PROTOCOLS) && port.protocol !== 'TCP') {
    field.at('protocol').warn(`routers carry only TCP, so this ${port.protocol} port is not routed`);
  }
}

export function admitService(service: Service, root: Field, existing: Service | undefined): void {
  const { spec } = service;
  refuseRestrictions(service, root);
  const field = root.at('spec');
  if (!isPresent(spec, field)) return;
  spec.type ||= 'ClusterIP';
  checkChoice(spec.type, field.at('type'), ['ClusterIP', 'NodePort', 'LoadBalancer']);
  checkLabels(spec.selector, field.at('selector'));
  if (Object.keys(spec.selector).length === 0) field.at('selector').warn('is empty, so the Service reaches no pod');
  if (spec.clusterIp === 'None') {
    if (spec.type !== 'ClusterIP') field.at('clusterIP').refuse(`cannot be None in a ${spec.type} Service`);
  } else {
    if (isIP(spec.clusterIp)) field.at('clusterIP').warn('is ignored: Services have no virtual addresses');
    else if (spec.clusterIp !== '') field.at('clusterIP').refuse(`must be None, not ${quote(spec.clusterIp)}`);
    spec.clusterIp = '';
    if (spec.ports.length === 0) field.at('ports').refuse('needs at least one port');
  }
  const [checkUniqueName, checkUniquePort] = [createUniqueCheck(), createUniqueCheck()];
  field.each('ports', spec.ports, (port, item) => {
    admitServicePort(port, item);
    if (port.name === '' && spec.ports.length > 1) item.at('name').refuse('is required when there are several ports');
    checkUniqueName(port.name, item.at('name'));
    checkUniquePort(`${port.port}/${port.protocol}`, item.at('port'));
    if (spec.type !== 'ClusterIP' || port.nodePort === 0) return;
    // Changing the type in the output of `get` gives up the port that was assigned.
    if (existing?.spec?.ports.some(({ nodePort }) => nodePort === port.nodePort)) port.nodePort = 0;
    else item.at('nodePort').refuse('needs the type NodePort or LoadBalancer');
  });
}

function checkHost(host: string, field: Field): void {
  if (isIP(host)) field.refuse('must be a host name, not an address');
  else checkName(host.replace(/^\*\./, ''), field, nameForms.subdomain);
}

function checkBackend(backend: IngressBackend | undefined, field: Field): void {
  const service = backend?.service;
  if (!isPresent(service, field.at('service'))) return;
  checkName(service.name, field.at('service.name'), nameForms.label);
  const { name = '', number = 0 } = service.port ?? {};
  if ((name === '') === (number === 0)) field.at('service.port').refuse('needs either a name or a number');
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
  const judged = new Set([...refuseRestrictions(ingress, root), ...httpsOnly]);
  for (const key of Object.keys(ingress.metadata?.annotations ?? {})) {
    if (judged.has(key) || !isForIngressController(key)) continue;
    annotations.item(key).warn("is meant for another controller; Berth's routers ignore it");
  }
  for (const key of ingress.spec?.tls.length ? [] : httpsOnly) {
    annotations.item(key).warn('sends clients to HTTPS, which needs spec.tls or a proxy in front');
  }
}

export function admitIngress(ingress: Ingress, root: Field): void {
  const { spec } = ingress;
  checkIngressAnnotations(ingress, root);
  const field = root.at('spec');
  if (!isPresent(spec, field)) return;
  if (spec.defaultBackend) checkBackend(spec.defaultBackend, field.at('defaultBackend'));
  else if (spec.rules.length === 0) field.refuse('needs rules or a defaultBackend');
  field.each('rules', spec.rules, ({ host, http }, item) => {
    if (host !== '') checkHost(host, item.at('host'));
    if (http?.paths.length === 0) item.at('http.paths').refuse('needs at least one path');
    item.at('http').each('paths', http?.paths ?? [], admitIngressPath);
  });
  field.each('tls', spec.tls, ({ hosts, secretName }, item) => {
    item.each('hosts', hosts, checkHost);
    if (secretName === '') item.warn('has no secretName, so it gives these hosts no certificate');
    checkOptionalName(secretName, item.at('secretName'), nameForms.subdomain);
  });
}
