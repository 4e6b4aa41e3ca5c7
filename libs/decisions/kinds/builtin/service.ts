import type { Service, ServicePort } from '../../../../gen/berth/v1/network_pb.ts';
import type { Network } from '../../../../gen/berth/v1/pod_network_pb.ts';
import { contains, tryParseCidr } from '../../../basics/net/ipv4.ts';
import { NETWORK_NAME } from '../../../model/network/addresses.ts';
import { formatLabels, formatList } from '../../../model/resources/cells.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { createServiceAllocator, NO_POD_NETWORK } from '../../../model/routes/service-allocator.ts';
import {
  facesOutward,
  isExternalName,
  isHeadless,
  isTcp,
  serviceOfSlice,
  takesWrittenEndpoints,
} from '../../../model/routes/services.ts';
import { NOT_FOR_TENANTS } from '../../admission/confinement.ts';
import { nameForms } from '../../admission/names.ts';
import { refuseRestrictions } from '../../admission/route-annotations.ts';
import { defineKind, TENANTS_WRITE } from '../definition.ts';
import type { Draft, WriteRequest } from '../requests.ts';
import { admitServiceSpec, checkSourceRanges } from './service-spec.ts';

function checkAgainstNetwork({ object: { spec }, root }: Draft<Service>, network: Network | undefined): void {
  const ranges = [network?.spec?.podRange, network?.spec?.serviceRange];
  root.each('spec.externalIPs', spec?.externalIps ?? [], (address, item) => {
    for (const text of ranges) {
      const range = tryParseCidr(text ?? '');
      if (range && contains(range, address)) item.refuse(`may not be in ${text}, which is the pod network's`);
    }
  });
  const isEnabled = network?.spec?.mode === 'Enabled';
  if (isEnabled && network.status?.offered) return;
  const cause = isEnabled ? 'no node has offered the pod network yet' : NO_POD_NETWORK;
  if (spec?.externalIps.length) root.at('spec.externalIPs').warn(`is not served, since ${cause}`);
  root.each('spec.ports', spec?.ports ?? [], (port, item) => {
    if (!isTcp(port)) item.at('protocol').warn(`${port.protocol} is not carried, since ${cause}`);
  });
}

/** A selector that was forgotten is far more common than one that was left out on purpose. */
async function warnOfNoEndpoints(drafts: readonly Draft<Service>[], request: WriteRequest): Promise<void> {
  const keys = drafts.filter(({ object }) => takesWrittenEndpoints(object)).map(({ key }) => key);
  if (keys.length === 0) return;
  const endpoints = await request.getAfterwards(kinds.Endpoints, keys);
  const slices = [
    ...(await request.find(kinds.EndpointSlice, keys)),
    ...request.declared(kinds.EndpointSlice).values(),
  ];
  const served = new Set([...endpoints.keys(), ...slices.flatMap(serviceOfSlice)]);
  for (const { key, object, root } of drafts) {
    if (!takesWrittenEndpoints(object) || served.has(key)) continue;
    root
      .at('spec.selector')
      .warn('is empty, so the Service reaches no pod, only what an EndpointSlice or Endpoints lists');
  }
}

async function admitInCluster(drafts: readonly Draft<Service>[], request: WriteRequest): Promise<void> {
  const network = (await request.getAfterwards(kinds.Network, [NETWORK_NAME])).get(NETWORK_NAME);
  const allocator = await createServiceAllocator(request.store, await request.informer(kinds.Service), network);
  for (const draft of drafts) {
    checkAgainstNetwork(draft, network);
    await allocator.assign(draft.object, draft.existing, draft.root);
    draft.guards.push(allocator.guard);
  }
  await warnOfNoEndpoints(drafts, request);
}

function servicePort({ port, nodePort, protocol }: ServicePort): string {
  return `${port}${nodePort === 0 ? '' : `:${nodePort}`}/${protocol}`;
}

export const serviceDefinition = defineKind(kinds.Service, {
  nameForm: nameForms.label,
  admit(service, root) {
    refuseRestrictions(service, root);
    checkSourceRanges(service, root);
  },
  admitSpec: admitServiceSpec,
  admitInCluster,
  roles: TENANTS_WRITE,
  confine({ object, root }) {
    const { spec } = object;
    if (spec?.externalIps.length) root.at('spec.externalIPs').refuse(NOT_FOR_TENANTS);
    if (isExternalName(object)) {
      root
        .at('spec.externalName')
        .warn("is only a name in a tenant's namespace: no Ingress or router port leads to it");
    }
    if (!facesOutward(object)) return;
    root.at('spec.type').refuse(`${spec?.type} opens a port on every node, which ${NOT_FOR_TENANTS}; use an Ingress`);
  },
  columns: {
    TYPE: (service) => (isHeadless(service) ? 'Headless' : service.spec?.type),
    'CLUSTER-IP': ({ spec }) => spec?.clusterIp,
    'EXTERNAL-IP': ({ spec }) => spec?.externalName || formatList(spec?.externalIps),
    'PORT(S)': ({ spec }) => formatList(spec?.ports.map(servicePort)),
    'ROUTER-PORT(S)': ({ spec }) => formatList(spec?.ports.map(({ routerPort }) => String(routerPort || '-'))),
    ENDPOINTS: ({ status }) => status?.readyEndpoints ?? 0,
  },
  wideColumns: { SELECTOR: ({ spec }) => formatLabels(spec?.selector) },
});
