import { isIP } from 'node:net';
import type { Service, ServicePort, ServiceSpec } from '../../../../gen/berth/v1/network_pb.ts';
import { quote } from '../../../basics/text/wording.ts';
import { formatLabels, formatList } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { createPortAllocator } from '../../../model/routes/service-ports.ts';
import { NOT_FOR_TENANTS } from '../../admission/confinement.ts';
import { PROTOCOLS } from '../../admission/container.ts';
import { checkLabels, checkName, checkOptionalName, nameForms } from '../../admission/names.ts';
import { refuseRestrictions } from '../../admission/route-annotations.ts';
import { checkChoice, checkPort, createUniqueCheck } from '../../admission/values.ts';
import { defineKind, TENANTS_WRITE } from '../definition.ts';
import type { Draft, WriteRequest } from '../requests.ts';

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

function admitService(spec: ServiceSpec, field: Field, existing: Service | undefined): void {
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
    if (spec.ports.length === 0) field.at('ports').refuseMissing('needs at least one port');
  }
  const [checkUniqueName, checkUniquePort] = [createUniqueCheck(), createUniqueCheck()];
  field.each('ports', spec.ports, (port, item) => {
    admitServicePort(port, item);
    if (port.name === '' && spec.ports.length > 1)
      item.at('name').refuseMissing('is required when there are several ports');
    checkUniqueName(port.name, item.at('name'));
    checkUniquePort(`${port.port}/${port.protocol}`, item.at('port'));
    if (spec.type !== 'ClusterIP' || port.nodePort === 0) return;
    // Changing the type in the output of `get` gives up the port that was assigned.
    if (existing?.spec?.ports.some(({ nodePort }) => nodePort === port.nodePort)) port.nodePort = 0;
    else item.at('nodePort').refuseMissing('needs the type NodePort or LoadBalancer');
  });
}

async function assignPorts(drafts: readonly Draft<Service>[], { store, informer }: WriteRequest): Promise<void> {
  const ports = await createPortAllocator(store, await informer(kinds.Service));
  for (const { object, existing, root, guards } of drafts) {
    root.problems.push(...(await ports.assign(object, existing)));
    guards.push(ports.guard);
  }
}

function servicePort({ port, nodePort, protocol }: ServicePort): string {
  return `${port}${nodePort === 0 ? '' : `:${nodePort}`}/${protocol}`;
}

export const serviceDefinition = defineKind(kinds.Service, {
  nameForm: nameForms.label,
  admit: refuseRestrictions,
  admitSpec: admitService,
  admitInCluster: assignPorts,
  roles: TENANTS_WRITE,
  confine({ object: { spec }, root }) {
    if (spec?.type === 'ClusterIP') return;
    root.at('spec.type').refuse(`${spec?.type} opens a port on every node, which ${NOT_FOR_TENANTS}; use an Ingress`);
  },
  columns: {
    TYPE: ({ spec }) => (spec?.clusterIp === 'None' ? 'Headless' : spec?.type),
    'PORT(S)': ({ spec }) => formatList(spec?.ports.map(servicePort)),
    'ROUTER-PORT(S)': ({ spec }) => formatList(spec?.ports.map(({ routerPort }) => String(routerPort || '-'))),
    ENDPOINTS: ({ status }) => status?.readyEndpoints ?? 0,
  },
  wideColumns: { SELECTOR: ({ spec }) => formatLabels(spec?.selector) },
});
