// The checks that Services, Endpoints and EndpointSlices share.

import { isIPv4, isIPv6 } from 'node:net';
import { contains, parseCidr } from '../../../basics/net/ipv4.ts';
import { quote } from '../../../basics/text/wording.ts';
import type { Field } from '../../../model/resources/field.ts';
import { PROTOCOLS } from '../../admission/container.ts';
import { checkLabelKey, checkOptionalName, nameForms } from '../../admission/names.ts';
import { checkChoice, checkPort, createUniqueCheck } from '../../admission/values.ts';

export const ONLY_IPV4 = 'is ignored: Services carry only IPv4';

/** Each of these would mean something else on every machine. The last holds the alias range. */
const SPECIAL_RANGES = Object.entries({
  unspecified: '0.0.0.0/8',
  loopback: '127.0.0.0/8',
  'link-local': '169.254.0.0/16',
  multicast: '224.0.0.0/4',
  reserved: '240.0.0.0/4',
}).map(([sort, range]) => ({ sort, range: parseCidr(range) }));

export function checkRoutableAddress(address: string, field: Field): void {
  const special = SPECIAL_RANGES.find(({ range }) => contains(range, address));
  if (address === '') field.refuseMissing('is required');
  else if (isIPv6(address)) field.warn(ONLY_IPV4);
  else if (!isIPv4(address)) field.refuse(`must be an IP address, not ${quote(address)}`);
  else if (special) field.refuse(`may not be ${special.sort}, as ${address} is`);
}

interface NamedPort {
  name: string;
  port: number;
  protocol: string;
  appProtocol: string;
}

/** `field` is that of the ports' parent. */
export function admitNamedPorts(ports: readonly NamedPort[], field: Field): void {
  const checkUniqueName = createUniqueCheck();
  field.each('ports', ports, (port, item) => {
    port.protocol ||= 'TCP';
    checkOptionalName(port.name, item.at('name'), nameForms.label);
    checkPort(port.port, item.at('port'));
    checkChoice(port.protocol, item.at('protocol'), PROTOCOLS);
    if (port.appProtocol !== '') checkLabelKey(port.appProtocol, item.at('appProtocol'));
    if (port.name === '' && ports.length > 1) item.at('name').refuseMissing('is required when there are several ports');
    checkUniqueName(port.name, item.at('name'));
  });
}

export function checkCount(count: number, field: Field, max: number, what: string): void {
  if (count > max) field.refuse(`has ${count} ${what}, but may have at most ${max}`);
}
