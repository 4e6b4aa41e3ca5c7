// The fields that go into a pod's resolv.conf and hosts file. No value may hold anything that would end a word there.

import { isIP } from 'node:net';
import type { PodDnsConfig, PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import { quote } from '../../basics/text/wording.ts';
import { resolverLimits } from '../../model/network/resolver-limits.ts';
import type { Field } from '../../model/resources/field.ts';
import { checkName, checkOptionalName, type NameForm, nameForms } from './names.ts';
import { checkOptionalChoice } from './values.ts';

const DNS_POLICIES = ['ClusterFirst', 'ClusterFirstWithHostNet', 'Default', 'None'];

const searchDomain: NameForm = {
  pattern: /^(\.|_?[a-z0-9]([-_a-z0-9]*[a-z0-9])?(\._?[a-z0-9]([-_a-z0-9]*[a-z0-9])?)*\.?)$/,
  maxLength: resolverLimits.searchLength,
  advice: 'lower-case letters, digits, "-", "_" and "."',
};
const optionWord: NameForm = { pattern: /^[-\w.:]+$/, maxLength: 63, advice: 'letters, digits, "-", "_", "." and ":"' };

function checkAddress(address: string, field: Field): void {
  if (address === '') field.refuseMissing('is required');
  else if (!isIP(address) || address.includes('%')) field.refuse(`${quote(address)} is not an IP address`);
}

function checkDnsConfig({ nameservers, searches, options }: PodDnsConfig, field: Field): void {
  const checkSize = (name: string, size: number, unit: string, max: number): void => {
    if (size > max) field.at(name).refuse(`has ${size} ${unit}; the limit is ${max}`);
  };
  checkSize('nameservers', nameservers.length, 'addresses', resolverLimits.nameservers);
  checkSize('searches', searches.length, 'domains', resolverLimits.searches);
  checkSize('searches', searches.join(' ').length, 'characters', resolverLimits.searchLineLength);
  field.each('nameservers', nameservers, checkAddress);
  field.each('searches', searches, (domain, item) => checkName(domain, item, searchDomain));
  field.each('options', options, ({ name, value = '' }, item) => {
    checkName(name, item.at('name'), optionWord);
    checkOptionalName(value, item.at('value'), optionWord);
  });
}

/** The other fields are honoured for a host process too, where its node can mount files for it alone. */
function warnOfMachineHostname(spec: PodSpec, field: Field): void {
  const hostProcess = [...spec.initContainers, ...spec.containers].find(({ image }) => image === '');
  if (hostProcess) field.warn(`applies to the host process ${quote(hostProcess.name)} only on the pod network`);
}

export function checkPodDns(spec: PodSpec, field: Field): void {
  checkOptionalChoice(spec.dnsPolicy, field.at('dnsPolicy'), DNS_POLICIES);
  if (spec.dnsConfig) checkDnsConfig(spec.dnsConfig, field.at('dnsConfig'));
  if (spec.dnsPolicy === 'None' && !spec.dnsConfig?.nameservers.length) {
    field.at('dnsConfig').at('nameservers').refuseMissing('needs at least one address when dnsPolicy is None');
  }
  field.each('hostAliases', spec.hostAliases, ({ ip, hostnames }, item) => {
    checkAddress(ip, item.at('ip'));
    item.each('hostnames', hostnames, (name, place) => checkName(name, place, nameForms.subdomain));
  });
  if (spec.setHostnameAsFqdn) warnOfMachineHostname(spec, field.at('setHostnameAsFQDN'));
}
