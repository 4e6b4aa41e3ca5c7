import { BlockList, isIP } from 'node:net';
import { create } from '@bufbuild/protobuf';
import { LabelSelectorSchema } from '../../../../gen/berth/v1/meta_pb.ts';
import {
  type IpBlock,
  type NetworkPolicy,
  type NetworkPolicyPeer,
  type NetworkPolicyPort,
  type NetworkPolicySpec,
  NetworkPolicySpecSchema,
} from '../../../../gen/berth/v1/network_policy_pb.ts';
import { quote } from '../../../basics/text/wording.ts';
import { NETWORK_NAME } from '../../../model/network/addresses.ts';
import { isPortName } from '../../../model/network/policy-route.ts';
import { formatList } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { formatSelector } from '../../../model/resources/selectors.ts';
import { checkName, checkSelector, nameForms } from '../../admission/names.ts';
import { checkChoice, checkRange } from '../../admission/values.ts';
import { defineKind, TENANTS_WRITE } from '../definition.ts';
import { type Draft, isRefused, type WriteRequest } from '../requests.ts';
import { checkPolicySize, checkTenantPolicies } from './network-policy-limits.ts';

interface Block {
  readonly address: string;
  readonly length: number;
  readonly family: 'ipv4' | 'ipv6';
}

function readBlock(text: string, field: Field): Block | undefined {
  const [, address = '', digits] = /^([\da-f:.]+)\/(0|[1-9]\d{0,2})$/i.exec(text) ?? [];
  const length = Number(digits);
  if (isIP(address) === 4 && length <= 32) return { address, length, family: 'ipv4' };
  if (isIP(address) === 6 && length <= 128) return { address, length, family: 'ipv6' };
  if (text === '') field.refuseMissing('is required');
  else field.refuse(`${quote(text)} is not a range such as 10.0.0.0/8`);
  return undefined;
}

function checkIpBlock({ cidr, except }: IpBlock, field: Field): void {
  const block = readBlock(cidr, field.at('cidr'));
  if (block === undefined) return;
  const inside = new BlockList();
  inside.addSubnet(block.address, block.length, block.family);
  field.each('except', except, (text, item) => {
    const hole = readBlock(text, item);
    if (hole === undefined) return;
    const isPart =
      hole.family === block.family && hole.length > block.length && inside.check(hole.address, hole.family);
    if (!isPart) item.refuse(`must be a part of ${cidr}, and smaller`);
  });
}

function checkPeer({ podSelector, namespaceSelector, ipBlock }: NetworkPolicyPeer, field: Field): void {
  checkSelector(podSelector, field.at('podSelector'));
  checkSelector(namespaceSelector, field.at('namespaceSelector'));
  const selects = Boolean(podSelector ?? namespaceSelector);
  if (ipBlock && selects) field.refuse('has ipBlock and a selector; make them two peers');
  else if (ipBlock) checkIpBlock(ipBlock, field.at('ipBlock'));
  else if (!selects) field.refuseMissing('needs podSelector, namespaceSelector or ipBlock');
}

function admitPort(entry: NetworkPolicyPort, field: Field): void {
  entry.protocol ||= 'TCP';
  const { protocol, port, endPort } = entry;
  checkChoice(protocol, field.at('protocol'), ['TCP', 'UDP', 'SCTP']);
  if (isPortName(port)) checkName(port, field.at('port'), nameForms.port);
  else if (port !== '') checkRange(Number(port), field.at('port'), 1, 65_535);
  if (endPort === 0) return;
  if (port === '' || isPortName(port)) field.at('endPort').refuse('needs a port that is a number');
  else checkRange(endPort, field.at('endPort'), Number(port), 65_535);
}

function admitSpec(spec: NetworkPolicySpec, field: Field): void {
  spec.podSelector ??= create(LabelSelectorSchema);
  if (spec.policyTypes.length === 0) spec.policyTypes = spec.egress.length > 0 ? ['Ingress', 'Egress'] : ['Ingress'];
  if (!checkPolicySize(spec, field)) return;
  checkSelector(spec.podSelector, field.at('podSelector'));
  if (spec.policyTypes.length > 2) field.at('policyTypes').refuse('may list at most two types');
  field.each('policyTypes', spec.policyTypes, (type, item) => checkChoice(type, item, ['Ingress', 'Egress']));
  field.each('ingress', spec.ingress, ({ from, ports }, rule) => {
    rule.each('from', from, checkPeer);
    rule.each('ports', ports, admitPort);
  });
  field.each('egress', spec.egress, ({ to, ports }, rule) => {
    rule.each('to', to, checkPeer);
    rule.each('ports', ports, admitPort);
  });
  for (const [name, type] of [
    ['ingress', 'Ingress'],
    ['egress', 'Egress'],
  ] as const) {
    const isIgnored = spec[name].length > 0 && !spec.policyTypes.includes(type);
    if (isIgnored) field.at(name).warn(`is ignored: policyTypes does not list ${type}`);
  }
}

async function warnWithoutPodNetwork(drafts: readonly Draft[], request: WriteRequest): Promise<void> {
  const network = (await request.getAfterwards(kinds.Network, [NETWORK_NAME])).get(NETWORK_NAME);
  const isEnabled = network?.spec?.mode === 'Enabled';
  if (isEnabled && network.status?.offered) return;
  const cause = isEnabled ? 'no node has offered yet' : 'is off (see "berth network enable")';
  const effect = 'new pods that it selects will wait, and it does not restrict those that run';
  for (const { root } of drafts) root.at('spec').warn(`needs the pod network, which ${cause}: ${effect}`);
}

async function admitInCluster(drafts: readonly Draft<NetworkPolicy>[], request: WriteRequest): Promise<void> {
  if (isRefused(drafts)) return;
  await checkTenantPolicies(drafts, request);
  await warnWithoutPodNetwork(drafts, request);
}

export const networkPolicyDefinition = defineKind(kinds.NetworkPolicy, {
  admit(policy) {
    // As in Kubernetes, a policy without a spec isolates every pod of its namespace.
    policy.spec ??= create(NetworkPolicySpecSchema);
  },
  admitSpec,
  admitInCluster,
  roles: TENANTS_WRITE,
  columns: {
    'POD-SELECTOR': ({ spec }) => (spec?.podSelector && formatSelector(spec.podSelector)) || '<all>',
    TYPES: ({ spec }) => formatList(spec?.policyTypes),
  },
  wideColumns: {
    'INGRESS RULES': ({ spec }) => spec?.ingress.length,
    'EGRESS RULES': ({ spec }) => spec?.egress.length,
  },
});
