import type { DescMessage, DescMethod, MessageShape } from '@bufbuild/protobuf';
import { BackupAccessService } from '../../../gen/berth/internal/v1/backup_access_pb.ts';
import { StepSecretService } from '../../../gen/berth/internal/v1/commands_pb.ts';
import { EnrolmentService, UplinkService } from '../../../gen/berth/internal/v1/enrolment_pb.ts';
import { FeedService } from '../../../gen/berth/internal/v1/feed_pb.ts';
import { NodeService } from '../../../gen/berth/internal/v1/node_pb.ts';
import { PodAccessService } from '../../../gen/berth/internal/v1/pod_access_pb.ts';
import { CertificateService, RouterService } from '../../../gen/berth/internal/v1/routes_pb.ts';
import { ServerJoinService } from '../../../gen/berth/internal/v1/servers_pb.ts';
import { TransferService } from '../../../gen/berth/internal/v1/transfer_pb.ts';
import { VolumeLeaseService } from '../../../gen/berth/internal/v1/volume_lease_pb.ts';
import { AppService } from '../../../gen/berth/v1/app_service_pb.ts';
import { AuditService } from '../../../gen/berth/v1/audit_service_pb.ts';
import { BackupService } from '../../../gen/berth/v1/backup_service_pb.ts';
import { ClusterService } from '../../../gen/berth/v1/cluster_service_pb.ts';
import { DiagnosisService } from '../../../gen/berth/v1/diagnosis_service_pb.ts';
import { LeaseService } from '../../../gen/berth/v1/lease_service_pb.ts';
import type { Operation, Step } from '../../../gen/berth/v1/operation_pb.ts';
import { OperationService } from '../../../gen/berth/v1/operation_service_pb.ts';
import { PodService, type SendRequest } from '../../../gen/berth/v1/pod_service_pb.ts';
import type { Problem, Resource } from '../../../gen/berth/v1/resource_pb.ts';
import { ResourceService } from '../../../gen/berth/v1/resource_service_pb.ts';
import { ServerService } from '../../../gen/berth/v1/server_service_pb.ts';
import { TokenService } from '../../../gen/berth/v1/token_service_pb.ts';
import { VolumeService } from '../../../gen/berth/v1/volume_service_pb.ts';
import { WorkloadService } from '../../../gen/berth/v1/workload_service_pb.ts';
import { DEFAULT_NAMESPACE, findKind, kindOf, kinds, unwrap } from '../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import type { AuditSummary } from './audit-log.ts';

const LEASES_REMEMBERED = 1_000;

export interface CallSummary extends AuditSummary {
  /** True for a call that is recorded only when it is refused. */
  readonly onlyIfRefused?: boolean;
  /** True for a read that clients poll. One caller's repeats of it share an entry. */
  readonly polled?: boolean;
}

/** For a stream, it gets the first request and no response. */
type Summarize<Request = never, Response = never> = (request: Request, response: Response | undefined) => CallSummary;

function rule<Input extends DescMessage, Output extends DescMessage>(
  method: DescMethod & { input: Input; output: Output },
  summarize: Summarize<MessageShape<Input>, MessageShape<Output>>,
): [DescMethod, Summarize] {
  return [method, summarize];
}

export function objectName({ kind = '', namespace = '', name = '' }): string {
  const known = findKind(kind);
  const place = known?.namespaced ? `${namespace || DEFAULT_NAMESPACE}/` : '';
  return `${known?.name ?? kind}/${place}${name}`;
}

const on = (kind: string, { namespace = '', name = '' } = {}, detail = ''): AuditSummary => ({
  objects: [objectName({ kind, namespace, name })],
  detail,
});
const onApp = ({ namespace, app }: { namespace: string; app: string }, detail = ''): AuditSummary =>
  on('App', { namespace, name: app }, detail);
const isSecret = (kind = ''): boolean => findKind(kind) === kinds.Secret;
const joinDetails = (...parts: (string | false | undefined)[]): string => parts.filter(Boolean).join(', ');

/** Passwords are often arguments, so only the program is named. */
function programOf([program = '', ...rest]: readonly string[]): string {
  return `${program.split(/[\s=]/)[0]} (${rest.length} argument${rest.length === 1 ? '' : 's'})`;
}

function namesOf(resources: readonly Resource[]): string[] {
  return resources.map((resource) => {
    const object = unwrap(resource);
    const { namespace, name } = metaOf(object);
    return objectName({ kind: kindOf(object).name, namespace, name });
  });
}

type WriteResponse = { problems: Problem[] } | undefined;

function onWrite(objects: string[], { dryRun }: { dryRun: boolean }, response: WriteResponse): AuditSummary {
  const isRefused = response?.problems.some(({ warning }) => !warning);
  return { objects, detail: dryRun ? 'dry run' : '', outcome: isRefused ? 'InvalidArgument' : undefined };
}

function onWriteOfOne(request: { resource?: Resource; dryRun: boolean }, response: WriteResponse): AuditSummary {
  return onWrite(namesOf(request.resource ? [request.resource] : []), request, response);
}

function listing({ kind, namespace, name = '' }: { kind: string; namespace: string; name?: string }) {
  return { ...on(kind, { namespace: namespace || '*', name: name || '*' }), onlyIfRefused: !isSecret(kind) };
}

function stepsOf(steps: readonly Step[]): string {
  const commands = steps.flatMap(({ before, commands, after }) => [...before, ...commands, ...after]);
  const programs = commands.map(({ exec, script }) => (exec.length > 0 ? programOf(exec) : script && 'a script'));
  return joinDetails(...programs) || joinDetails(...steps.map(({ action }) => action));
}

function onOperation(operation: Operation | undefined): AuditSummary {
  const { nodes = [], steps = [], nodeSelector } = operation?.spec ?? {};
  const named = new Set([...nodes, ...steps.flatMap((step) => step.nodes)]);
  const objects = [`Operation/${operation?.metadata?.name ?? ''}`, ...[...named].map((node) => `Node/${node}`)];
  const selected = Object.entries(nodeSelector?.matchLabels ?? {}).map(([key, value]) => `on ${key}=${value}`);
  return { objects, detail: joinDetails(stepsOf(steps), ...selected) };
}

function onSend({ namespace, workload, labelSelector, pods, payload }: SendRequest): AuditSummary {
  const named = pods.map((name) => objectName({ kind: 'Pod', namespace, name }));
  const group = objectName(workload ?? { kind: 'Pod', namespace, name: '*' });
  const sent = joinDetails(
    payload.case === 'signal' && `signal ${payload.value}`,
    payload.case === 'file' && `file ${payload.value.path}`,
    payload.case === 'command' && programOf(payload.value.command),
  );
  return { objects: named.length > 0 ? named : [group], detail: joinDetails(sent, labelSelector) };
}

/** Reads that show no Secret, and calls by agents and routers that only follow from a call that was recorded. */
const ONLY_IF_REFUSED: readonly DescMethod[] = [
  AppService.method.locateApp,
  AppService.method.followRelease,
  AuditService.method.readAuditLog,
  BackupService.method.describeRestore,
  ClusterService.method.listOffers,
  ClusterService.method.why,
  DiagnosisService.method.diagnose,
  FeedService.method.sync,
  NodeService.method.getSnapshot,
  NodeService.method.reportHoldings,
  OperationService.method.watchOperation,
  PodAccessService.method.answer,
  PodService.method.listNodeUsage,
  PodService.method.listPodUsage,
  ServerService.method.listServers,
  ...StepSecretService.methods,
  TokenService.method.getIdentity,
  TokenService.method.listTokens,
  TransferService.method.describeTransfer,
  TransferService.method.pull,
  UplinkService.method.getUplink,
  VolumeLeaseService.method.renewVolumeLeases,
  VolumeService.method.listCopies,
  WorkloadService.method.listRevisions,
];

/** Says how each method is recorded. A method without a rule is still recorded, but without its objects. */
export function createAuditPolicy(): ReadonlyMap<DescMethod, Summarize> {
  const termOfLease = new Map<string, bigint>();
  return new Map([
    ...ONLY_IF_REFUSED.map((method) => rule(method, () => ({ onlyIfRefused: true }))),

    rule(ResourceService.method.apply, (request, response) => onWrite(namesOf(request.resources), request, response)),
    rule(ResourceService.method.create, onWriteOfOne),
    rule(ResourceService.method.update, onWriteOfOne),
    rule(ResourceService.method.updateStatus, onWriteOfOne),
    rule(ResourceService.method.patch, (request, response) =>
      onWrite([objectName(request.name ?? {})], request, response),
    ),
    rule(ResourceService.method.delete, ({ names, conditionalNames, force, deleteData }, response) => ({
      objects: (response?.deleted.length
        ? response.deleted
        : [...conditionalNames.map(({ name }) => name ?? {}), ...names]
      ).map(objectName),
      detail: joinDetails(force && 'forced', deleteData && 'with data'),
      outcome: response?.deleted.length === 0 ? 'NotFound' : undefined,
    })),
    rule(ResourceService.method.get, ({ name }) => ({
      objects: [objectName(name ?? {})],
      onlyIfRefused: !isSecret(name?.kind),
    })),
    rule(ResourceService.method.list, listing),
    rule(ResourceService.method.watch, listing),
    rule(ClusterService.method.plan, ({ resources }) => {
      const objects = namesOf(resources).filter((name) => name.startsWith('Secret/'));
      return { objects, onlyIfRefused: objects.length === 0 };
    }),

    rule(PodService.method.logs, (request) => on('Pod', request)),
    rule(PodService.method.exec, ({ event }) =>
      event.case === 'start' ? on('Pod', event.value, programOf(event.value.command)) : {},
    ),
    rule(PodService.method.attach, ({ event }) => (event.case === 'start' ? on('Pod', event.value) : {})),
    rule(PodService.method.portForward, ({ event }) =>
      event.case === 'start' ? on('Pod', event.value, `port ${event.value.port}`) : {},
    ),
    rule(PodService.method.send, onSend),
    rule(WorkloadService.method.evict, (request) => on('Pod', request)),
    rule(WorkloadService.method.drain, ({ node, force, dryRun }) => ({
      ...on('Node', { name: node }, joinDetails(force && 'forced')),
      onlyIfRefused: dryRun,
    })),

    rule(AppService.method.setConfig, (request) => {
      const set = request.set.map(({ name }) => `set ${name}`);
      const unset = request.unset.map((name) => `unset ${name.split('=')[0]}`);
      return onApp(request, joinDetails(...set, ...unset));
    }),
    rule(AppService.method.deploy, (request) => onApp(request, `${request.what.case} ${request.what.value}`)),
    rule(AppService.method.rollback, (request) => onApp(request, request.release ? `to v${request.release}` : '')),
    rule(AppService.method.cancelRelease, (request) => onApp(request, request.release ? `v${request.release}` : '')),
    rule(AppService.method.startOneOff, (request) => onApp(request)),

    rule(OperationService.method.submitOperation, ({ operation }, response) =>
      onOperation(response?.operation ?? operation),
    ),
    rule(OperationService.method.dryRunOperation, ({ operation }) => onOperation(operation)),
    rule(OperationService.method.cancelOperation, (request) => on('Operation', request)),
    rule(OperationService.method.retryOperation, (request) => on('Operation', request)),
    rule(OperationService.method.runStep, ({ step }) => ({
      objects: step?.nodes.map((node) => `Node/${node}`),
      detail: stepsOf(step ? [step] : []),
    })),
    rule(OperationService.method.runCommand, ({ node, command }) => on('Node', { name: node }, programOf(command))),
    rule(OperationService.method.readStepLog, ({ operation, step, node }) => ({
      objects: [`Operation/${operation}`, `Node/${node}`],
      detail: joinDetails(step && `step ${step}`),
      polled: true,
    })),

    rule(VolumeService.method.exportVolume, ({ namespace, source }) =>
      on(source.case === 'snapshot' ? 'VolumeSnapshot' : 'PersistentVolumeClaim', { namespace, name: source.value }),
    ),
    rule(VolumeService.method.failoverVolume, ({ namespace, claim: name, nodeIsGone, dryRun }, response) => ({
      ...on(
        'PersistentVolumeClaim',
        { namespace, name },
        joinDetails(response && `to ${response.destination}`, nodeIsGone && 'node is gone'),
      ),
      onlyIfRefused: dryRun || response?.shouldMove,
    })),
    rule(VolumeService.method.importVolume, ({ event }) =>
      event.case === 'target' ? on('PersistentVolumeClaim', { ...event.value, name: event.value.claim }) : {},
    ),
    rule(VolumeService.method.replaceVolume, ({ namespace, claim, withClaim, fromBackup }) =>
      on(
        'PersistentVolumeClaim',
        { namespace, name: claim },
        joinDetails(withClaim && `with ${withClaim}`, fromBackup && 'from a backup'),
      ),
    ),
    rule(VolumeService.method.listBackups, ({ source }) =>
      on('PersistentVolumeClaim', { namespace: source?.namespace, name: source?.claim }),
    ),
    rule(BackupAccessService.method.getBackupWork, (request) => on('Backup', request, `for claim ${request.claim}`)),
    rule(BackupAccessService.method.getRestoreWork, ({ volume }) => ({
      ...on('PersistentVolume', { name: volume }),
      polled: true,
    })),

    rule(TokenService.method.createToken, ({ subject, access }, response) => {
      const granted = access.case === 'scope' ? `tenant ${access.value.tenant}` : access.case;
      return on('Token', { name: response?.info?.id }, joinDetails(`for ${subject}`, granted));
    }),
    rule(TokenService.method.revokeToken, ({ id }) => on('Token', { name: id.split(':')[0] })),
    // Only a change of holder is recorded, not a renewal or a standby's failed attempt.
    rule(LeaseService.method.acquireLease, ({ lease }, response) => {
      const onlyIfRefused = !response?.acquired || termOfLease.get(lease) === response.term;
      if (termOfLease.size > LEASES_REMEMBERED) termOfLease.clear();
      if (response?.acquired) termOfLease.set(lease, response.term);
      return { ...on('Lease', { name: lease }), onlyIfRefused };
    }),
    rule(LeaseService.method.releaseLease, ({ fence }) => on('Lease', { name: fence?.lease })),

    rule(ServerService.method.removeServer, (request) => on('Server', request, joinDetails(request.force && 'forced'))),
    rule(ServerJoinService.method.joinServer, ({ server }) => on('Server', server)),
    rule(EnrolmentService.method.enrol, ({ node }) => on('Node', node)),
    rule(NodeService.method.join, ({ nodes }) => ({ objects: nodes.map(({ name }) => `Node/${name}`) })),
    rule(NodeService.method.getPodConfig, ({ namespace, name: pod }, response) => ({
      objects: response?.secrets.map((secret) => objectName({ kind: 'Secret', namespace, name: metaOf(secret).name })),
      detail: `for pod ${namespace}/${pod}`,
      onlyIfRefused: !response?.secrets.length,
    })),
    rule(RouterService.method.announceRouter, ({ withdraw }, response) =>
      on('Network', { name: 'default' }, joinDetails(withdraw && 'withdrawn', ...(response?.addresses ?? []))),
    ),
    rule(CertificateService.method.getCertificate, ({ namespace, secret, ingress }) =>
      on('Secret', { namespace, name: secret }, `for Ingress ${ingress}`),
    ),
  ]);
}
