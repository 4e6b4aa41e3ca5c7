import { isIP, isIPv4, isIPv6 } from 'node:net';
import { create } from '@bufbuild/protobuf';
import { type Service, type ServiceSpec, SessionAffinityConfigSchema } from '../../../../gen/berth/v1/network_pb.ts';
import { tryParseCidr } from '../../../basics/net/ipv4.ts';
import { quote } from '../../../basics/text/wording.ts';
import type { Field } from '../../../model/resources/field.ts';
import {
  DEFAULT_AFFINITY_SECONDS,
  HEADLESS,
  SOURCE_RANGES_ANNOTATION,
  sourceRangesOf,
} from '../../../model/routes/services.ts';
import { checkLabels, checkName, nameForms } from '../../admission/names.ts';
import {
  checkChoice,
  checkOptionalChoice,
  checkPort,
  checkRange,
  createUniqueCheck,
  IMMUTABLE,
} from '../../admission/values.ts';
import { admitNamedPorts, checkCount, checkRoutableAddress, ONLY_IPV4 } from './service-addresses.ts';

const TRAFFIC_POLICIES = ['Cluster', 'Local'];
const AFFINITY_SECONDS_MAX = 86_400;
const EXTERNAL_IPS_MAX = 64;
const SOURCE_RANGES_MAX = 256;

function admitPorts({ type, ports }: ServiceSpec, field: Field, existing: Service | undefined): void {
  admitNamedPorts(ports, field);
  const [checkUniquePort, checkUniqueNodePort] = [createUniqueCheck(), createUniqueCheck()];
  field.each('ports', ports, (port, item) => {
    if (port.targetPort === '' || port.targetPort === '0') port.targetPort = String(port.port);
    else if (/^-?\d+$/.test(port.targetPort)) checkPort(Number(port.targetPort), item.at('targetPort'));
    else checkName(port.targetPort, item.at('targetPort'), nameForms.port);
    if (type === 'ExternalName' && port.targetPort !== String(port.port)) {
      item.at('targetPort').warn('is ignored: the external name is reached on the same port');
    }
    checkUniquePort(`${port.port}/${port.protocol}`, item.at('port'));
    if (port.nodePort === 0) return;
    checkPort(port.nodePort, item.at('nodePort'));
    checkUniqueNodePort(`${port.nodePort}/${port.protocol}`, item.at('nodePort'));
    if (type === 'NodePort' || type === 'LoadBalancer') return;
    // Changing the type in the output of `get` gives up the port that was assigned.
    if (existing?.spec?.ports.some(({ nodePort }) => nodePort === port.nodePort)) port.nodePort = 0;
    else item.at('nodePort').refuseMissing('needs the type NodePort or LoadBalancer');
  });
}

/** Whether the address is free and in range depends on the cluster, so the allocator checks that. */
function admitClusterIp(spec: ServiceSpec, field: Field, held: string): void {
  if (spec.type === 'ExternalName') {
    if (spec.clusterIp !== '' && spec.clusterIp !== held) field.refuse('must be empty in an ExternalName Service');
    spec.clusterIp = '';
  } else if (spec.clusterIp === HEADLESS) {
    if (spec.type !== 'ClusterIP') field.refuse(`cannot be None in a ${spec.type} Service`);
    else if (isIPv4(held)) field.refuse(IMMUTABLE);
  } else if (!isIPv4(spec.clusterIp)) {
    if (isIPv6(spec.clusterIp)) field.warn(ONLY_IPV4);
    else if (spec.clusterIp !== '') field.refuse(`must be None or an IP address, not ${quote(spec.clusterIp)}`);
    spec.clusterIp = isIPv4(held) ? held : '';
  }
}

function admitExternalName({ type, externalName, selector, externalIps }: ServiceSpec, field: Field): void {
  if (type !== 'ExternalName') {
    if (externalName !== '') field.at('externalName').refuseMissing('needs the type ExternalName');
    return;
  }
  checkName(externalName.replace(/\.$/, ''), field.at('externalName'), nameForms.subdomain);
  if (externalName.split('.').some((label) => label.length > nameForms.label.maxLength)) {
    field.at('externalName').refuse(`has a part that is longer than ${nameForms.label.maxLength} characters`);
  }
  if (isIP(externalName)) field.at('externalName').warn('is a name to DNS; put an address in an EndpointSlice');
  if (Object.keys(selector).length > 0) field.at('selector').warn('is ignored in an ExternalName Service');
  if (externalIps.length > 0) field.at('externalIPs').warn('is ignored in an ExternalName Service');
}

function admitAffinity(spec: ServiceSpec, field: Field): void {
  checkOptionalChoice(spec.sessionAffinity, field.at('sessionAffinity'), ['None', 'ClientIP']);
  const given = spec.sessionAffinityConfig?.clientIp?.timeoutSeconds;
  if (spec.sessionAffinity === 'ClientIP') {
    const timeoutSeconds = given ?? DEFAULT_AFFINITY_SECONDS;
    checkRange(timeoutSeconds, field.at('sessionAffinityConfig.clientIP.timeoutSeconds'), 1, AFFINITY_SECONDS_MAX);
    spec.sessionAffinityConfig = create(SessionAffinityConfigSchema, { clientIp: { timeoutSeconds } });
  } else {
    if (given !== undefined) field.at('sessionAffinityConfig').warn('is ignored without sessionAffinity: ClientIP');
    spec.sessionAffinityConfig = undefined;
  }
}

function admitOutwardFields(spec: ServiceSpec, field: Field): void {
  const checkUnique = createUniqueCheck();
  checkCount(spec.externalIps.length, field.at('externalIPs'), EXTERNAL_IPS_MAX, 'addresses');
  field.each('externalIPs', spec.externalIps, (address, item) => {
    checkRoutableAddress(address, item);
    checkUnique(address, item);
  });
  checkOptionalChoice(spec.externalTrafficPolicy, field.at('externalTrafficPolicy'), TRAFFIC_POLICIES);
  if (spec.type === 'LoadBalancer') return;
  if (spec.externalTrafficPolicy === 'Local' && spec.type !== 'NodePort' && spec.externalIps.length === 0) {
    field.at('externalTrafficPolicy').warn('is ignored without node ports or externalIPs');
  }
  if (spec.loadBalancerSourceRanges.length > 0) {
    field.at('loadBalancerSourceRanges').refuseMissing('needs the type LoadBalancer');
  }
  if (spec.allocateLoadBalancerNodePorts === false) {
    field.at('allocateLoadBalancerNodePorts').refuseMissing('needs the type LoadBalancer');
  }
}

export function checkSourceRanges(service: Service, root: Field): void {
  const ranges = sourceRangesOf(service);
  const field = service.spec?.loadBalancerSourceRanges.length
    ? root.at('spec.loadBalancerSourceRanges')
    : root.at('metadata.annotations').item(SOURCE_RANGES_ANNOTATION);
  checkCount(ranges.length, field, SOURCE_RANGES_MAX, 'ranges');
  for (const range of ranges.filter((each) => tryParseCidr(each) === undefined)) {
    if (isIPv6(/^(.+)\/\d{1,3}$/.exec(range)?.[1] ?? '')) field.warn(`${range} ${ONLY_IPV4}`);
    else field.refuse(`${quote(range)} is not a range such as 10.0.0.0/8`);
  }
}

export function admitServiceSpec(spec: ServiceSpec, field: Field, existing: Service | undefined): void {
  spec.type ||= 'ClusterIP';
  checkChoice(spec.type, field.at('type'), ['ClusterIP', 'NodePort', 'LoadBalancer', 'ExternalName']);
  checkLabels(spec.selector, field.at('selector'));
  admitClusterIp(spec, field.at('clusterIP'), existing?.spec?.clusterIp ?? '');
  admitExternalName(spec, field);
  if (spec.ports.length === 0 && spec.clusterIp !== HEADLESS && spec.type !== 'ExternalName') {
    field.at('ports').refuseMissing('needs at least one port');
  }
  admitPorts(spec, field, existing);
  admitAffinity(spec, field);
  checkOptionalChoice(spec.internalTrafficPolicy, field.at('internalTrafficPolicy'), TRAFFIC_POLICIES);
  admitOutwardFields(spec, field);
}
