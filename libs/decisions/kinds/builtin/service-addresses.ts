// The checks that Services, Endpoints and EndpointSlices share.

import { isIPv4, isIPv6 } from 'node:net';
import { quote } from '../../../basics/text/wording.ts';
import { specialRangeOf } from '../../../model/network/special-ranges.ts';
import type { Field } from '../../../model/resources/field.ts';
import { PROTOCOLS } from '../../admission/container.ts';
import { checkLabelKey, checkOptionalName, nameForms } from '../../admission/names.ts';
import { checkChoice, checkPort, createUniqueCheck } from '../../admission/values.ts';

export const ONLY_IPV4 = 'is ignored: Services carry only IPv4';

export function checkRoutableAddress(address: string, field: Field): void {
  const special = specialRangeOf(address);
  if (address === '') field.refuseMissing('is required');
  else if (isIPv6(address)) field.warn(ONLY_IPV4);
  else if (!isIPv4(address)) field.refuse(`must be an IP address, not ${quote(address)}`);
  else if (special) field.refuse(`may not be ${special}, as ${address} is`);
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
