import type { Node } from '../../gen/berth/v1/cluster_pb.ts';
import type { LabelSelector } from '../../gen/berth/v1/meta_pb.ts';
import type { ServicePort } from '../../gen/berth/v1/network_pb.ts';
import type { Pod, PodTemplateSpec } from '../../gen/berth/v1/pod_pb.ts';
import type { HorizontalPodAutoscaler, Job } from '../../gen/berth/v1/workload_pb.ts';
import { healthOf } from '../../libs/decisions/kinds/health-of.ts';
import { clusterHealth, nodeHealth } from '../../libs/model/health/fleet-health.ts';
import { jobHealth } from '../../libs/model/health/workload-health.ts';
import { podStatusWord, readyCount, restartsOf } from '../../libs/model/pods/pod-state.ts';
import { formatAge, formatDuration, formatLabels, formatList, NONE } from '../../libs/model/resources/cells.ts';
import { type AnyObject, type Kind, kindOf, kinds } from '../../libs/model/resources/kinds.ts';
import { findCondition, metaOf } from '../../libs/model/resources/metadata.ts';
import { describeBytes, parseQuantity } from '../../libs/model/resources/quantity.ts';
import { formatSelector } from '../../libs/model/resources/selectors.ts';
import { desiredReplicas } from '../../libs/model/workloads/rollout-progress.ts';
import type { RollingWorkload } from '../../libs/model/workloads/workload.ts';
import { hasStarted } from '../../libs/transport/commands/phases.ts';
import { referenceTo } from '../objects/targets.ts';
import { appColumns } from './app-columns.ts';
import { type Columns, columns } from './kind-columns.ts';
import { storageColumns } from './storage-columns.ts';
import type { Cell } from './table.ts';
import { tenantColumns } from './tenant-columns.ts';

function images(template: PodTemplateSpec | undefined): string {
  return formatList(template?.spec?.containers.map(({ image }) => image || '<process>'));
}

function selectorText(selector: LabelSelector | undefined): string | undefined {
  return selector && formatSelector(selector);
}

function nodeStatusWord(node: Node): string {
  const { state, word } = nodeHealth(node);
  const cordon = node.spec?.unschedulable ? ',SchedulingDisabled' : '';
  const since = findCondition(node.status?.conditions, 'Ready')?.lastTransitionTime ?? metaOf(node).creationTimestamp;
  return state === 'healthy' ? `Ready${cordon}` : `${word}${cordon} (for ${formatAge(since)})`;
}

function hostPorts({ status }: Pod): string {
  const ports = status?.containerStatuses.flatMap((container) => container.ports);
  return formatList(
    ports?.map(({ containerPort, hostPort }) => (containerPort ? `${containerPort}:${hostPort}` : `${hostPort}`)),
  );
}

function servicePort({ port, nodePort, protocol }: ServicePort): string {
  return `${port}${nodePort === 0 ? '' : `:${nodePort}`}/${protocol}`;
}

function jobEnd({ status }: Job): { type: string; lastTransitionTime: string } | undefined {
  return status?.conditions.find((each) => each.status === 'True' && ['Complete', 'Failed'].includes(each.type));
}

function jobDuration(job: Job): string | undefined {
  const end = job.status?.completionTime || jobEnd(job)?.lastTransitionTime;
  const start = job.status?.startTime;
  return start && formatDuration((end ? Date.parse(end) : Date.now()) - Date.parse(start));
}

function autoscalerTargets({ spec, status }: HorizontalPodAutoscaler): string {
  const percent = status?.currentCpuUtilizationPercentage;
  const targets = spec?.metrics.map(({ resource }) => {
    const { averageValue, averageUtilization } = resource?.target ?? {};
    return `cpu: ${averageValue || `${percent === undefined ? '<unknown>' : `${percent}%`}/${averageUtilization}%`}`;
  });
  return formatList(targets);
}

const rollout: Columns<RollingWorkload> = {
  READY: (workload) => `${workload.status?.readyReplicas ?? 0}/${desiredReplicas(workload)}`,
  'UP-TO-DATE': ({ status }) => status?.updatedReplicas ?? 0,
  AVAILABLE: ({ status }) => status?.availableReplicas ?? 0,
};

const template: Columns<RollingWorkload> = {
  CONTAINERS: ({ spec }) => formatList(spec?.template?.spec?.containers.map(({ name }) => name)),
  IMAGES: ({ spec }) => images(spec?.template),
  SELECTOR: ({ spec }) => selectorText(spec?.selector),
};

const columnsByKind = new Map([
  columns(
    kinds.Node,
    {
      STATUS: nodeStatusWord,
      CPU: ({ status }) => status?.allocatable.cpu,
      MEMORY: ({ status }) => status?.allocatable.memory && describeBytes(parseQuantity(status.allocatable.memory)),
      RUNTIMES: ({ status }) => formatList(status?.runtimes),
    },
    {
      ADDRESS: ({ status }) => status?.addresses[0]?.address,
      OS: ({ status }) => status?.nodeInfo && `${status.nodeInfo.operatingSystem}/${status.nodeInfo.architecture}`,
      VERSION: ({ status }) => status?.nodeInfo?.agentVersion,
      TAINTS: ({ spec }) => formatList(spec?.taints.map(({ key, effect }) => `${key}:${effect}`)),
    },
  ),
  columns(
    kinds.Event,
    {
      'LAST SEEN': ({ lastTimestamp, count }) => `${formatAge(lastTimestamp)}${count > 1 ? ` (x${count})` : ''}`,
      TYPE: ({ type }) => type,
      REASON: ({ reason }) => reason,
      OBJECT: ({ involvedObject }) => involvedObject && referenceTo(involvedObject.kind, involvedObject.name),
      MESSAGE: ({ message }) => message,
    },
    { FROM: ({ reportingComponent }) => reportingComponent },
  ),
  columns(
    kinds.Pod,
    { READY: readyCount, STATUS: podStatusWord, RESTARTS: restartsOf },
    { IP: ({ status }) => status?.podIp, NODE: ({ spec }) => spec?.nodeName, PORTS: hostPorts },
  ),
  columns(kinds.Deployment, rollout, template),
  columns(kinds.StatefulSet, rollout, template),
  columns(kinds.DaemonSet, rollout, template),
  columns(
    kinds.Job,
    {
      STATUS: (job) => jobHealth(job).word,
      COMPLETIONS: ({ spec, status }) => `${status?.succeeded ?? 0}/${spec?.completions ?? 1}`,
      DURATION: jobDuration,
    },
    { IMAGES: ({ spec }) => images(spec?.template) },
  ),
  columns(
    kinds.CronJob,
    {
      SCHEDULE: ({ spec }) => spec?.schedule,
      TIMEZONE: ({ spec }) => spec?.timeZone,
      SUSPEND: ({ spec }) => (spec?.suspend ? 'True' : 'False'),
      ACTIVE: ({ status }) => status?.active.length ?? 0,
      'LAST SCHEDULE': ({ status }) => formatAge(status?.lastScheduleTime),
    },
    { IMAGES: ({ spec }) => images(spec?.jobTemplate?.spec?.template) },
  ),
  columns(kinds.HorizontalPodAutoscaler, {
    REFERENCE: ({ spec }) => spec?.scaleTargetRef && referenceTo(spec.scaleTargetRef.kind, spec.scaleTargetRef.name),
    TARGETS: autoscalerTargets,
    MINPODS: ({ spec }) => spec?.minReplicas,
    MAXPODS: ({ spec }) => spec?.maxReplicas,
    REPLICAS: ({ status }) => status?.currentReplicas ?? 0,
  }),
  columns(
    kinds.Service,
    {
      TYPE: ({ spec }) => (spec?.clusterIp === 'None' ? 'Headless' : spec?.type),
      'PORT(S)': ({ spec }) => formatList(spec?.ports.map(servicePort)),
      'ROUTER-PORT(S)': ({ spec }) => formatList(spec?.ports.map(({ routerPort }) => String(routerPort || '-'))),
      ENDPOINTS: ({ status }) => status?.readyEndpoints ?? 0,
    },
    { SELECTOR: ({ spec }) => formatLabels(spec?.selector) },
  ),
  columns(kinds.Ingress, {
    HOSTS: ({ spec }) => spec?.rules.map(({ host }) => host || '*').join(',') || '*',
    TLS: ({ spec }) => formatList(spec?.tls.map(({ secretName }) => secretName)),
  }),
  columns(kinds.ConfigMap, { DATA: ({ data, binaryData }) => Object.keys({ ...data, ...binaryData }).length }),
  columns(kinds.Secret, { TYPE: ({ type }) => type, DATA: ({ data }) => Object.keys(data).length }),
  columns(kinds.PriorityClass, {
    VALUE: ({ value }) => value,
    'GLOBAL-DEFAULT': ({ globalDefault }) => String(globalDefault),
    PREEMPTION: ({ preemptionPolicy }) => preemptionPolicy,
  }),
  columns(
    kinds.PodDisruptionBudget,
    {
      'MIN AVAILABLE': ({ spec }) => spec?.minAvailable,
      'MAX UNAVAILABLE': ({ spec }) => spec?.maxUnavailable,
      'ALLOWED DISRUPTIONS': ({ status }) => status?.disruptionsAllowed ?? 0,
    },
    { SELECTOR: ({ spec }) => selectorText(spec?.selector) },
  ),
  columns(
    kinds.Cluster,
    {
      STATUS: (cluster) => clusterHealth(cluster).word,
      MODE: ({ spec }) => (spec?.observe ? 'observe' : 'schedule'),
      SCHEDULER: ({ spec }) => spec?.schedulerName,
      NODES: ({ status }) => status?.nodes,
      VERSION: ({ status }) => status?.version,
    },
    { SERVER: ({ status }) => status?.server },
  ),
  ...storageColumns,
  ...appColumns,
  ...tenantColumns,
  columns(
    kinds.Operation,
    {
      STATUS: ({ status }) => status?.phase,
      STEP: ({ spec, status }) => `${(status?.steps ?? []).findLastIndex(hasStarted) + 1}/${spec?.steps.length}`,
      NODES: ({ status }) => {
        const step = status?.steps.findLast(hasStarted);
        return step && `${step.succeeded}/${step.nodes}`;
      },
      SENDER: ({ status }) => status?.sender,
    },
    { RETRIES: ({ status }) => status?.round, MESSAGE: ({ status }) => status?.message },
  ),
]);

export interface TableOptions {
  readonly wide?: boolean;
  readonly allNamespaces?: boolean;
  readonly showLabels?: boolean;
  /** Write names as "pod/web", for output that mixes kinds. */
  readonly showKind?: boolean;
}

interface Layout {
  readonly header: string[];
  rowOf(object: AnyObject): Cell[];
}

/** These have a row that says it already, in kubectl's words or in a column of its own. */
const SELF_EXPLAINING: readonly Kind[] = [
  kinds.Pod,
  kinds.Node,
  kinds.VolumeSnapshot,
  kinds.VolumeMove,
  kinds.Release,
  kinds.Operation,
];

/** What follows the row of an object that is not healthy. */
export function problemOf(object: AnyObject): string {
  const health = SELF_EXPLAINING.includes(kindOf(object)) ? undefined : healthOf(object);
  return health === undefined || health.state === 'healthy' ? '' : `${health.state}: ${health.why}`;
}

export function layoutFor(kind: Kind, { wide, allNamespaces, showLabels, showKind }: TableOptions = {}): Layout {
  const own = columnsByKind.get(kind);
  // An event's name and age say nothing.
  const named = kind !== kinds.Event;
  const nameOf = ({ name }: { name: string }): string => (showKind ? referenceTo(kind.name, name) : name);
  const shown: Columns<AnyObject> = {
    ...(allNamespaces && kind.namespaced && { NAMESPACE: (object) => metaOf(object).namespace }),
    ...(named && { NAME: (object) => nameOf(metaOf(object)) }),
    ...own?.usual,
    ...(named && { AGE: (object) => formatAge(metaOf(object).creationTimestamp) }),
    ...(wide && own?.wide),
    ...(showLabels && { LABELS: (object) => formatLabels(metaOf(object).labels) }),
  };
  const cells = Object.values(shown);
  return { header: Object.keys(shown), rowOf: (object) => cells.map((cell) => String(cell(object) ?? '') || NONE) };
}
