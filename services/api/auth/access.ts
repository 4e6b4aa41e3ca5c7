/** Kubernetes' verbs. */
export type Verb = 'get' | 'list' | 'watch' | 'create' | 'update' | 'patch' | 'delete';

export const READ_VERBS: readonly Verb[] = ['get', 'list', 'watch'];
export const WRITE_VERBS: readonly Verb[] = ['create', 'update', 'patch', 'delete'];

/** One thing that a request wants to do. Kubernetes calls these a request's attributes. */
export interface ResourceAccess {
  readonly verb: Verb;
  /** A kind's collection ("pods"), a subresource of one ("pods/exec"), or something that is no kind ("tokens"). */
  readonly resource: string;
  /** Empty means every namespace for `list` and `watch`, and the default namespace for the other verbs. */
  readonly namespace: string;
  readonly name: string;
}

export function access(
  verb: Verb,
  resource: string,
  { namespace = '', name = '' }: { namespace?: string; name?: string } = {},
): ResourceAccess {
  return { verb, resource, namespace, name };
}

/** What a request needs in addition when it names an attached cluster, whose namespaces are not Berth's. */
export function attachedClusterAccess(cluster: string): ResourceAccess[] {
  return cluster === '' ? [] : [access('get', 'clusters/proxy', { name: cluster })];
}

/** What a write needs in addition when it carries a lease's fence. */
export function fenceAccess(fence: { lease: string } | undefined): ResourceAccess[] {
  return fence ? [access('get', 'leases/fence', { name: fence.lease })] : [];
}
