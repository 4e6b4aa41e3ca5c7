import type { DescMessage, DescMethod, MessageShape } from '@bufbuild/protobuf';
import { AppService } from '../../../gen/berth/v1/app_service_pb.ts';
import { ClusterService, type WhyRequest } from '../../../gen/berth/v1/cluster_service_pb.ts';
import {
  type AttachRequest,
  type ExecRequest,
  PodService,
  type PortForwardRequest,
} from '../../../gen/berth/v1/pod_service_pb.ts';
import {
  type GetRequest,
  type ListRequest,
  ResourceService,
  type WatchRequest,
} from '../../../gen/berth/v1/resource_service_pb.ts';
import { SessionService } from '../../../gen/berth/v1/session_service_pb.ts';
import { TokenService } from '../../../gen/berth/v1/token_service_pb.ts';
import { WorkloadService } from '../../../gen/berth/v1/workload_service_pb.ts';
import { TENANT_GRACE_MAX_SECONDS } from '../../../libs/decisions/admission/confinement.ts';
import {
  DEFAULT_NAMESPACE,
  type Kind,
  kindOf,
  kinds,
  requireKind,
  unwrap,
} from '../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import type { Role } from '../../../libs/model/tenants/roles.ts';
import { checkBatchSize } from '../resources/limits.ts';
import { deny } from './credentials.ts';
import { roleFor } from './kind-roles.ts';

export interface Need {
  readonly role: Role;
  /** Left out, the token must have the role, and the call itself keeps to the namespaces that the token reaches. */
  readonly namespace?: string;
  /** For creating or deleting a namespace: a token that is limited to some will not do. */
  readonly wholeTenant?: boolean;
}

/** Says what a request needs, or throws if no tenant may make it. Of a stream of requests it is given the first. */
export type Rule<Request = never> = (request: Request) => readonly Need[];

function row<Input extends DescMessage>(
  method: DescMethod & { input: Input },
  rule: Rule<MessageShape<Input>>,
): [DescMethod, Rule] {
  return [method, rule];
}

const need = (role: Role, namespace = ''): Need[] => [{ role, namespace: namespace || DEFAULT_NAMESPACE }];

const inItsNamespace =
  (role: Role): Rule<{ namespace: string }> =>
  ({ namespace }) =>
    need(role, namespace);

const session =
  (role: Role): Rule<ExecRequest | AttachRequest | PortForwardRequest> =>
  ({ event }) =>
    event.case === 'start' ? need(role, event.value.namespace) : deny('the first message must be "start"');

/** An attached cluster's namespaces are not Berth's, whatever their names. */
function inOwnCluster<Request extends { cluster: string }>(rule: Rule<Request>): Rule<Request> {
  return (request) => (request.cluster ? deny('only an administrator may read an attached cluster') : rule(request));
}

function listing({ kind: name, namespace }: { kind: string; namespace: string }): Need[] {
  const kind = requireKind(name);
  const role = roleFor(kind, 'read');
  return kind.namespaced && namespace !== '' ? need(role, namespace) : [{ role }];
}

function onObject(kind: Kind, verb: 'read' | 'write', namespace: string): Need[] {
  const role = roleFor(kind, verb);
  return kind.namespaced ? need(role, namespace) : [{ role }];
}

/** Every call that a tenant may make. One that is not here is closed to tenants, whatever gate its service has. */
export const tenantCalls: ReadonlyMap<DescMethod, Rule> = new Map([
  row(
    ResourceService.method.get,
    inOwnCluster<GetRequest>(({ name }) => onObject(requireKind(name?.kind ?? ''), 'read', name?.namespace ?? '')),
  ),
  row(ResourceService.method.list, inOwnCluster<ListRequest>(listing)),
  row(ResourceService.method.watch, inOwnCluster<WatchRequest>(listing)),
  row(ResourceService.method.apply, ({ resources, fence }) => {
    if (fence) deny('only an administrator may hold a lease');
    checkBatchSize(resources.length);
    const objects = resources.map(unwrap);
    const declared = new Set(objects.flatMap((each) => (kindOf(each) === kinds.Namespace ? metaOf(each).name : [])));
    // A namespace that the request may be creating is judged by admission, which sees what it would become.
    return objects
      .flatMap((object) => onObject(kindOf(object), 'write', metaOf(object).namespace))
      .map((each) => (declared.has(each.namespace ?? '') ? { role: each.role } : each));
  }),
  row(ResourceService.method.delete, ({ names, force, fence, gracePeriodSeconds = 0 }) => {
    if (gracePeriodSeconds > TENANT_GRACE_MAX_SECONDS)
      deny(`a tenant's grace period is at most ${TENANT_GRACE_MAX_SECONDS} s`);
    if (force || fence) deny(`only an administrator may ${force ? 'force a deletion' : 'hold a lease'}`);
    checkBatchSize(names.length);
    return names.flatMap(({ kind, namespace, name }): Need[] =>
      requireKind(kind) === kinds.Namespace
        ? [{ role: 'base', namespace: name, wholeTenant: true }]
        : onObject(requireKind(kind), 'write', namespace),
    );
  }),

  row(PodService.method.logs, inItsNamespace('view')),
  row(PodService.method.listPodUsage, ({ namespace }) => (namespace ? need('view', namespace) : [{ role: 'view' }])),
  row(PodService.method.exec, session('exec-allow')),
  row(PodService.method.attach, session('attach-allow')),
  row(PodService.method.portForward, session('portforward-allow')),
  row(PodService.method.send, ({ namespace, workload, payload }) =>
    need(payload.case === 'signal' ? 'base' : 'exec-allow', namespace || workload?.namespace),
  ),

  row(AppService.method.locateApp, inItsNamespace('view')),
  row(AppService.method.followRelease, inItsNamespace('view')),
  row(AppService.method.setConfig, inItsNamespace('base')),
  row(AppService.method.deploy, inItsNamespace('base')),
  row(AppService.method.rollback, inItsNamespace('base')),
  row(AppService.method.cancelRelease, inItsNamespace('base')),
  row(AppService.method.startOneOff, inItsNamespace('exec-allow')),

  row(WorkloadService.method.listRevisions, ({ name }) => need('view', name?.namespace)),
  row(WorkloadService.method.evict, inItsNamespace('base')),
  row(ClusterService.method.why, inOwnCluster<WhyRequest>(inItsNamespace('view'))),
  row(TokenService.method.getIdentity, () => []),
  ...SessionService.methods.map((method) => row(method, () => [])),
]);
