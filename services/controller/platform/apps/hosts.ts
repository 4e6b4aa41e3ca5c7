import type { Domain } from '../../../../gen/berth/v1/app_pb.ts';

const LABEL_MAX_LENGTH = 63;

interface HostSituation {
  readonly namespace: string;
  /** A tenant may use only names that a Domain gives it. */
  readonly needsClaim: boolean;
  readonly claims: ReadonlyMap<string, Domain>;
  /** The Ingress, if it is another's, that routes the host already. */
  rivalFor(host: string): string | undefined;
}

/** The nearest claim decides: the host's own, or that of a domain it is under. */
function claimOn(host: string, claims: HostSituation['claims']): Domain | undefined {
  const dot = host.indexOf('.');
  return claims.get(host) ?? (dot < 0 ? undefined : claimOn(host.slice(dot + 1), claims));
}

/** Why an app may not have the host name, or undefined if it may. An app's default name needs no claim. */
export function obstacleTo(host: string, isDefault: boolean, situation: HostSituation): string | undefined {
  const { namespace, claims, rivalFor } = situation;
  if (host.split('.').some((label) => label.length > LABEL_MAX_LENGTH)) return `${host} has too long a label for DNS`;
  const { metadata, spec } = (isDefault ? undefined : claimOn(host, claims)) ?? {};
  if (spec && ![spec.owner, ...spec.delegates].some((allowed) => allowed === namespace || allowed === '*')) {
    return `${host} is under the Domain ${metadata?.name}, which another namespace holds`;
  }
  if (!spec && !isDefault && situation.needsClaim) return `no Domain gives ${host} to namespace ${namespace}`;
  const rival = rivalFor(host);
  return rival && `${host} is already routed by ${rival}`;
}
