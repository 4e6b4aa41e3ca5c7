import type { Namespace } from '../../../gen/berth/v1/cluster_pb.ts';
import type { TenantScope } from '../../../gen/berth/v1/token_service_pb.ts';
import { quote } from '../../basics/text/wording.ts';
import { metaOf } from '../resources/metadata.ts';

/** On a tenant's namespace, with the tenant's name. Berth keeps it equal to `spec.owner`. */
export const OWNER_LABEL = 'berth/owner';

/** What a node lists among its runtimes when it can give each tenant's host processes a user of their own. */
export const ISOLATED_PROCESS = 'isolated-process';

/** Namespaces' user ids. Above the ranges that useradd and systemd hand out, and below 2^31. */
export const TENANT_USERS = { first: 1_900_000_000, last: 2_099_999_999 };

/** Empty for one of the administrators' namespaces. */
export function ownerOf(namespace: Namespace | undefined): string {
  return namespace?.spec?.owner ?? '';
}

/** True if the tenant owns the namespace and the token covers it. This goes by the stored owner, never by the name. */
export function reaches({ tenant, namespaces }: TenantScope, namespace: Namespace | undefined): namespace is Namespace {
  if (namespace === undefined || ownerOf(namespace) !== tenant) return false;
  return namespaces.length === 0 || namespaces.includes(metaOf(namespace).name);
}

/** A tenant learns no more than this of a name that it cannot have. */
export const nameIsTaken = (name: string): string => `the name ${quote(name)} is taken; choose another`;
