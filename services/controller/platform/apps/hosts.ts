import type { Domain } from '../../../../gen/berth/v1/app_pb.ts';

const LABEL_MAX_LENGTH = 63;

interface HostRules {
  readonly namespace: string;
  /** True for a tenant, which may use only the host names that a Domain gives it. */
  readonly needsDomain: boolean;
  readonly domains: ReadonlyMap<string, Domain>;
  /** Names someone else's Ingress that already routes the host, if there is one. */
  rivalFor(host: string): string | undefined;
}

/** The nearest Domain decides: the one with the host's own name, or else that of a parent domain. */
function domainOf(host: string, domains: HostRules['domains']): Domain | undefined {
  const dot = host.indexOf('.');
  return domains.get(host) ?? (dot < 0 ? undefined : domainOf(host.slice(dot + 1), domains));
}

/** Why an app may not have the host name, or undefined if it may. An app's default host name needs no Domain. */
export function whyHostIsRefused(host: string, isDefault: boolean, rules: HostRules): string | undefined {
  const { namespace, domains, rivalFor } = rules;
  if (host.split('.').some((label) => label.length > LABEL_MAX_LENGTH)) return `${host} has too long a label for DNS`;
  const { metadata, spec } = (isDefault ? undefined : domainOf(host, domains)) ?? {};
  if (spec && ![spec.owner, ...spec.delegates].some((allowed) => allowed === namespace || allowed === '*')) {
    return `${host} is under the Domain ${metadata?.name}, which another namespace holds`;
  }
  if (!spec && !isDefault && rules.needsDomain) return `no Domain gives ${host} to namespace ${namespace}`;
  const rival = rivalFor(host);
  return rival && `${host} is already routed by ${rival}`;
}
