// The files that tell a pod its own name and how to look up others. Admission has checked every name in a spec.

import { isIPv4 } from 'node:net';
import type { PodSpec } from '../../../../gen/berth/v1/pod_pb.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { CLUSTER_DOMAIN } from '../../../../libs/model/network/addresses.ts';
import { resolverLimits } from '../../../../libs/model/network/resolver-limits.ts';
import { formatResolvConf, parseResolvConf, type ResolvConf } from './resolv-conf.ts';

const LABEL_LENGTH_MAX = 63;
const KERNEL_HOSTNAME_LENGTH_MAX = 64;

/**
 * More tries let a look-up outlast a restart of the agent. `timeout` keeps its 5 seconds: glibc waits that long for each try, but
 * musl for all of them together, so a change either way would harm one of the two.
 */
const RETRY_OPTION = 'attempts:4';
const NOTHING: ResolvConf = { nameservers: [], searches: [], options: [] };

export interface ResolvConfOptions {
  readonly spec: PodSpec;
  readonly namespace: string;
  /** The node services address. Undefined in host-ports mode. */
  readonly nameserver: string | undefined;
  /** The text of the machine's own file. */
  readonly machineResolvConf: string;
  readonly onPodNetwork: boolean;
}

const isLoopback = (address: string): boolean => /^(127\.|0\.0\.0\.0$|::1?$)/.test(address);
/** The pod network has no IPv6, and keeps tenants from link-local addresses. */
const isReachedByPods = (address: string): boolean =>
  isIPv4(address) && !isLoopback(address) && !address.startsWith('169.254.');

function inheritedBy({ spec, namespace, nameserver, machineResolvConf, onPodNetwork }: ResolvConfOptions): ResolvConf {
  if (spec.dnsPolicy === 'None') return NOTHING;
  const machine = parseResolvConf(machineResolvConf);
  const usesCluster = spec.hostNetwork
    ? spec.dnsPolicy === 'ClusterFirstWithHostNet'
    : onPodNetwork && spec.dnsPolicy !== 'Default';
  if (nameserver !== undefined && usesCluster) {
    const searches = [`${namespace}.svc.${CLUSTER_DOMAIN}`, `svc.${CLUSTER_DOMAIN}`, CLUSTER_DOMAIN];
    const options = ['ndots:5', RETRY_OPTION];
    return { nameservers: [nameserver], searches: [...searches, ...machine.searches], options };
  }
  if (spec.hostNetwork) return machine;
  if (nameserver === undefined || !onPodNetwork) {
    return { ...machine, nameservers: machine.nameservers.filter((address) => !isLoopback(address)) };
  }
  if (machine.nameservers.every(isReachedByPods)) return machine;
  const nameservers = machine.nameservers.map((address) => (isReachedByPods(address) ? address : nameserver));
  return { ...machine, nameservers, options: [RETRY_OPTION, ...machine.options] };
}

function limitSearches(searches: readonly string[]): string[] {
  const kept = [...new Set(searches)]
    .filter(({ length }) => length <= resolverLimits.searchLength)
    .slice(0, resolverLimits.searches);
  while (kept.join(' ').length > resolverLimits.searchLineLength) kept.pop();
  return kept;
}

/** A pod's /etc/resolv.conf. Undefined if the file that the engine makes from the machine's will do. */
export function resolvConfOf(pod: ResolvConfOptions): string | undefined {
  const { dnsPolicy, dnsConfig, hostNetwork } = pod.spec;
  const { nameservers = [], searches = [], options = [] } = dnsConfig ?? {};
  const reachesAgent = pod.onPodNetwork || (hostNetwork && dnsPolicy === 'ClusterFirstWithHostNet');
  const hasOwn = nameservers.length + searches.length + options.length > 0;
  if (!hasOwn && (pod.nameserver === undefined || !reachesAgent)) return undefined;

  const inherited = inheritedBy(pod);
  const servers = [...new Set([...inherited.nameservers, ...nameservers])].slice(0, resolverLimits.nameservers);
  if (servers.length === 0) {
    const problem = "this machine's resolvers are all on its loopback, which the pod cannot reach";
    throw new BerthError('FailedPrecondition', `${problem}; name one in dnsConfig.nameservers, or remove dnsConfig`);
  }
  const allOptions = [...inherited.options, ...options.map(({ name, value }) => (value ? `${name}:${value}` : name))];
  return formatResolvConf({
    nameservers: servers,
    searches: limitSearches([...inherited.searches, ...searches]),
    options: [...new Map(allOptions.map((option) => [option.split(':')[0], option])).values()],
  });
}

/** A StatefulSet's pods share a spec that has the subdomain and no hostname, so each goes by its own name. */
function shortNameOf(spec: PodSpec, name: string): string {
  return (spec.hostname || name).slice(0, LABEL_LENGTH_MAX).replace(/[-.]+$/, '');
}

function fullNameOf(spec: PodSpec, name: string, namespace: string): string {
  const short = shortNameOf(spec, name);
  return spec.subdomain ? `${short}.${spec.subdomain}.${namespace}.svc.${CLUSTER_DOMAIN}` : short;
}

/** The name that the kernel gives the pod. Throws if it is too long, as a shortened one would not resolve. */
export function hostnameOf(spec: PodSpec, name: string, namespace: string): string {
  const hostname = spec.setHostnameAsFqdn ? fullNameOf(spec, name, namespace) : shortNameOf(spec, name);
  if (hostname.length <= KERNEL_HOSTNAME_LENGTH_MAX) return hostname;
  const limit = `a host name has at most ${KERNEL_HOSTNAME_LENGTH_MAX} characters`;
  throw new BerthError('FailedPrecondition', `setHostnameAsFQDN gives "${hostname}", but ${limit}`);
}

/** The lines, without line ends, that `hostAliases` adds to a hosts file. */
export function hostAliasLines({ hostAliases }: PodSpec): string[] {
  return hostAliases
    .filter(({ hostnames }) => hostnames.length > 0)
    .map(({ ip, hostnames }) => [ip, ...hostnames].join('\t'));
}

export interface HostsOptions {
  readonly spec: PodSpec;
  readonly name: string;
  readonly namespace: string;
  readonly address: string;
}

/** The /etc/hosts of a pod on the pod network. */
export function hostsOf({ spec, name, namespace, address }: HostsOptions): string {
  const ownNames = new Set([fullNameOf(spec, name, namespace), shortNameOf(spec, name)]);
  return [
    '127.0.0.1\tlocalhost',
    '::1\tlocalhost ip6-localhost ip6-loopback',
    'fe00::0\tip6-localnet',
    'fe00::0\tip6-mcastprefix',
    'fe00::1\tip6-allnodes',
    'fe00::2\tip6-allrouters',
    [address, ...ownNames].join('\t'),
    ...hostAliasLines(spec),
    '',
  ].join('\n');
}
