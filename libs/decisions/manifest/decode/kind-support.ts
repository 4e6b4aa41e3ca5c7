import { nearest, quote } from '../../../basics/text/wording.ts';
import { allKinds, type Kind } from '../../../model/resources/kinds.ts';

/** Kinds that Berth lacks and whose absence does harm, with the harm. */
export const unsafeToSkip: ReadonlyMap<string, string> = new Map([
  ...[
    'AdminNetworkPolicy',
    'BaselineAdminNetworkPolicy',
    'GlobalNetworkPolicy',
    'CiliumNetworkPolicy',
    'CiliumClusterwideNetworkPolicy',
    'AuthorizationPolicy',
    'PeerAuthentication',
    'ClusterNetworkPolicy',
    'EgressFirewall',
    'ServerAuthorization',
    'MeshTrafficPermission',
    'ServiceIntentions',
    'KongClusterPlugin',
    'ApisixGlobalRule',
  ].map((kind) => [kind, 'the traffic it forbids would be allowed'] as const),
  ...['ResourceQuota', 'LimitRange'].map((kind) => [kind, 'its limits would not hold'] as const),
  ...['ReplicaSet', 'ReplicationController'].map((kind) => [kind, 'its pods would not run; use a Deployment'] as const),
  ['Kustomization', 'its patches would not be made; render it with "kubectl kustomize"'],
]);

/** Earlier versions that mean the same as today's, or that the reader converts. */
const OLDER_VERSIONS = new Set(['batch/v1beta1', 'autoscaling/v1', 'autoscaling/v2beta2']);

const DOMAIN = /^[a-z0-9-]+(\.[a-z0-9-]+)+$/;

export type KindSupport =
  | { readonly status: 'supported'; readonly kind: Kind }
  | { readonly status: 'mistaken'; readonly field: 'apiVersion' | 'kind'; readonly message: string }
  | { readonly status: 'unsafe'; readonly harm: string }
  | { readonly status: 'skipped' };

const byName = new Map(allKinds.map((kind) => [kind.name, kind]));

function groupOf(apiVersion: string): string {
  return apiVersion.slice(0, Math.max(0, apiVersion.indexOf('/')));
}

function mistaken(field: 'apiVersion' | 'kind', message: string): KindSupport {
  return { status: 'mistaken', field, message };
}

export function supportFor(apiVersion: string, name: string): KindSupport {
  const kind = byName.get(name) ?? byName.get(nearest(name, byName.keys()) ?? '');
  if (name === '') return mistaken('kind', 'is required');
  if (apiVersion === '') return mistaken('apiVersion', `is required${kind ? `: ${kind.apiVersion}` : ''}`);
  const group = groupOf(apiVersion);
  const sameGroup = kind !== undefined && group === groupOf(kind.apiVersion);
  // Another project's group has a domain, and may reuse a name of ours, as Knative does with Service.
  if (kind && (!DOMAIN.test(group) || nearest(group, [groupOf(kind.apiVersion)]))) {
    if (kind.name !== name) return mistaken('kind', `${quote(name)} is unknown; did you mean "${kind.name}"?`);
    if (apiVersion === kind.apiVersion || (sameGroup && OLDER_VERSIONS.has(apiVersion))) {
      return { status: 'supported', kind };
    }
    return mistaken('apiVersion', `must be ${kind.apiVersion}, not ${quote(apiVersion)}`);
  }
  if (!/^([a-z0-9.-]+\/)?[a-z0-9]+$/.test(apiVersion) || !/^[A-Za-z][A-Za-z0-9-]*$/.test(name)) {
    return mistaken('kind', `${quote(`${apiVersion} ${name}`)} cannot be a version and kind`);
  }
  const harm = unsafeToSkip.get(name) ?? unsafeToSkip.get(nearest(name, unsafeToSkip.keys()) ?? '');
  return harm === undefined ? { status: 'skipped' } : { status: 'unsafe', harm };
}
