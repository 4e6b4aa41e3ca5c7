import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import type { NetworkPolicy } from '../../../gen/berth/v1/network_policy_pb.ts';
import type { Network, NetworkSpec } from '../../../gen/berth/v1/pod_network_pb.ts';
import { addToGroup } from '../../../libs/basics/collections/maps.ts';
import { networkHealth } from '../../../libs/model/health/network-health.ts';
import { NETWORK_NAME } from '../../../libs/model/network/addresses.ts';
import { isAddonPod, joinsPodNetwork } from '../../../libs/model/network/joins.ts';
import { confinesTenants, policySelecting } from '../../../libs/model/network/needs.ts';
import { canHaveNetwork, ipv4AddressOf, isMachine } from '../../../libs/model/network/node-network.ts';
import { subnetsOf } from '../../../libs/model/network/ranges.ts';
import {
  GIVE_ROUTABLE_ADDRESS,
  OPEN_OVERLAY_PORTS,
  problemsOf,
  readyMembersOf,
  type Transport,
  transportOf,
  unreachablePairs,
  unroutableMachines,
} from '../../../libs/model/network/transports.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../libs/model/tenants/namespaces.ts';
import { counted, type DoctorFinding, findingsOf, someOf } from '../../../libs/transport/service/doctor-findings.ts';
import type { Caches } from '../caches.ts';

const { ok, note, warning, failure } = findingsOf('network');
const ENABLE = 'run "berth network enable"; it first proves that the nodes reach each other, and restarts no pod';
const SEE_STATUS = 'see "berth network status"';

/** For each cause, the names of the machines that use this transport because of it. */
function namesByCause(machines: readonly Node[], network: Network, via: Transport['via']): [string, string][] {
  const groups = new Map<string, Set<string>>();
  for (const node of machines) {
    const transport = transportOf(node, network);
    if (transport.via === via) addToGroup(groups, transport.why, metaOf(node).name);
  }
  return [...groups].map(([why, names]) => [why, someOf([...names])]);
}

function checkTransports(machines: readonly Node[], network: Network): DoctorFinding[] {
  const members = machines.filter((node) => transportOf(node, network).via !== 'host ports');
  const encrypted = members.filter((node) => transportOf(node, network).via === 'WireGuard');
  const crossesMachines = new Set(members.map(({ status }) => ipv4AddressOf(status))).size > 1;
  const encrypt =
    'give it a kernel with WireGuard and the "wg" program, unless you trust the network between the nodes';
  return [
    ...unroutableMachines(machines, network).map((line) => failure(line, GIVE_ROUTABLE_ADDRESS)),
    ...(encrypted.length > 0 ? [ok(`WireGuard on ${counted(encrypted.length, 'node')}`)] : []),
    ...namesByCause(machines, network, 'VXLAN').map(([why, names]) =>
      crossesMachines
        ? warning(`VXLAN, which is not encrypted, on ${names}: ${why}`, encrypt)
        : note(`VXLAN, which is not encrypted, on ${names} once a second machine joins: ${why}`),
    ),
    ...namesByCause(machines, network, 'host ports').map(([why, names]) =>
      (members.length > 0 ? warning : note)(`host ports on ${names}: ${why}`),
    ),
  ];
}

function checkCapacity(machines: readonly Node[], spec: NetworkSpec): DoctorFinding[] {
  const [needed, { count }] = [machines.filter(canHaveNetwork).length, subnetsOf(spec)];
  if (needed <= count) return [];
  const message = `the pod range ${spec.podRange} has ${counted(count, 'subnet')}, for ${needed} nodes`;
  return [failure(message, 'delete the nodes that are gone, or move to a larger range')];
}

function checkMode(machines: readonly Node[], network: Network | undefined): DoctorFinding[] {
  if (network === undefined) {
    const make = machines.some(canHaveNetwork) ? warning : note;
    return [make('the cluster has no pod network, so pods have no addresses of their own', ENABLE)];
  }
  const { state, word, why } = networkHealth(network);
  if (word === 'Enabled') return checkTransports(machines, network);
  return [(state === 'healthy' ? note : warning)(`its mode is ${word}: ${why}`, ENABLE)];
}

export function checkNetwork({ informer }: Caches): DoctorFinding[] {
  const network = informer(kinds.Network).items.get(NETWORK_NAME);
  const machines = [...informer(kinds.Node).items.values()].filter(isMachine);
  const members = readyMembersOf(machines, network);
  const pairs = unreachablePairs(members);
  return [
    ...(network?.spec ? checkCapacity(machines, network.spec) : []),
    ...(pairs.length > 0 ? [failure(someOf(pairs), OPEN_OVERLAY_PORTS)] : []),
    ...checkMode(machines, network),
    ...problemsOf(members).map((problem) => failure(problem, SEE_STATUS)),
  ];
}

/** Finds the running pods that someone would expect a policy, or the tenants' default, to confine. */
export function checkConfinement({ informer, pods }: Caches): DoctorFinding[] {
  const policies = new Map<string, Set<NetworkPolicy>>();
  for (const policy of informer(kinds.NetworkPolicy).items.values()) {
    addToGroup(policies, metaOf(policy).namespace, policy);
  }
  const isEnforced = confinesTenants(informer(kinds.Network).items.get(NETWORK_NAME)) && policies.size > 0;
  const found = {
    tenants: [] as string[],
    selected: [] as string[],
    neverJoining: [] as string[],
    admitted: [] as string[],
  };
  for (const { key, metadata, labels, spec, status, node: name } of pods.pods.values()) {
    const node = informer(kinds.Node).items.get(name);
    if (status?.phase !== 'Running' || status.onPodNetwork || node === undefined || !isMachine(node)) continue;
    const joins = joinsPodNetwork(spec, { isTenant: false, isAddon: isAddonPod(labels) });
    if (ownerOf(informer(kinds.Namespace).items.get(metadata.namespace))) found.tenants.push(key);
    else if (policySelecting(labels, policies.get(metadata.namespace) ?? [])) {
      found[joins ? 'selected' : 'neverJoining'].push(key);
    } else if (joins && isEnforced) found.admitted.push(key);
  }
  const report = (keys: string[], what: string, fix: string): DoctorFinding[] =>
    keys.length > 0 ? [findingsOf('confinement').warning(`${what}: ${someOf(keys)}`, fix)] : [];
  const replace = `replace them once their nodes have the pod network; ${SEE_STATUS}`;
  return [
    ...report(found.tenants, "tenants' pods on host ports can reach other tenants' pods and their nodes", replace),
    ...report(found.selected, 'no NetworkPolicy is enforced on these selected pods, which are on host ports', replace),
    ...report(found.admitted, 'these pods on host ports count as their nodes, which NetworkPolicies admit', replace),
    ...report(
      found.neverJoining,
      "no NetworkPolicy is enforced on these selected pods, which are on their machines' networks",
      'run them in containers without hostNetwork, or narrow the podSelector',
    ),
  ];
}
