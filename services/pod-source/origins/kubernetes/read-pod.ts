import { fromJson } from '@bufbuild/protobuf';
import { type Constraint, ConstraintSchema } from '../../../../gen/berth/v1/scheduling_pb.ts';
import { messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import {
  countable,
  type KubeContainer,
  type KubeContainerStatus,
  type KubePod,
  type KubeVolume,
} from '../../../../libs/client/kubernetes/objects.ts';
import { parsePlainYaml } from '../../../../libs/decisions/manifest/yaml/plain-yaml.ts';
import { checkConstraints } from '../../../../libs/decisions/placement/constraints/validate.ts';
import { MIRROR_ANNOTATION } from '../../../../libs/model/pods/pod-record.ts';
import { parseAmount } from '../../../../libs/model/resources/quantity.ts';
import type { Labels } from '../../../../libs/model/resources/selectors.ts';

export const CONSTRAINTS_ANNOTATION = 'berth/constraints';

const PLACEMENT_FIELDS = [
  'nodeSelector',
  'affinity',
  'tolerations',
  'topologySpreadConstraints',
  'priority',
  'priorityClassName',
  'preemptionPolicy',
  'schedulingGates',
  'hostNetwork',
  'restartPolicy',
];
/** Disks that a pod names directly. kube-scheduler keeps their users apart, or counts them against a limit. */
const UNSUPPORTED_VOLUMES = [
  'awsElasticBlockStore',
  'azureDisk',
  'cinder',
  'gcePersistentDisk',
  'iscsi',
  'portworxVolume',
  'rbd',
  'vsphereVolume',
];

function pick<From extends object>(from: From | undefined, fields: readonly string[]): From {
  return Object.fromEntries(Object.entries(from ?? {}).filter(([field]) => fields.includes(field))) as From;
}

/** While a container is being made smaller it still holds what it had. */
function requestsOf({ resources }: KubeContainer, status: KubeContainerStatus | undefined): Record<string, string> {
  const requests = countable(resources?.requests);
  for (const [resource, held] of Object.entries(countable(status?.resources?.requests))) {
    if (parseAmount(resource, held) > parseAmount(resource, requests[resource] ?? '0')) requests[resource] = held;
  }
  return requests;
}

export function addAmounts(left: Labels, right: Labels): Labels {
  const total = { ...left };
  for (const [resource, text] of Object.entries(right)) {
    const sum = parseAmount(resource, text) + parseAmount(resource, total[resource] ?? '0');
    total[resource] = resource === 'cpu' ? `${sum}m` : String(sum);
  }
  return countable(total);
}

function trimVolume(volume: KubeVolume): KubeVolume[] {
  const unsupported = UNSUPPORTED_VOLUMES.find((source) => source in volume);
  if (unsupported) return [{ name: volume.name, [unsupported]: {} }];
  return (volume.persistentVolumeClaim ?? volume.ephemeral ?? volume.csi) ? [volume] : [];
}

/** Keeps what placement and `get` read. Environments and commands, which may hold secrets, are left out. */
export function trimPod({ metadata, spec, status }: KubePod): KubePod {
  const statuses = [...(status?.containerStatuses ?? []), ...(status?.initContainerStatuses ?? [])];
  // A pod-level request replaces the containers' requests for that resource, and is counted as overhead.
  const whole = countable(spec.resources?.requests);
  const trimContainer = (container: KubeContainer): KubeContainer => {
    const { name, image = '?', restartPolicy, ports } = container;
    const containerStatus = statuses.find((each) => each.name === name);
    const requests = requestsOf(container, containerStatus);
    for (const resource of Object.keys(whole)) delete requests[resource];
    return { name, image, restartPolicy, resources: { requests }, ports: ports?.filter(({ hostPort }) => hostPort) };
  };
  const trimStatus = (each: KubeContainerStatus): KubeContainerStatus =>
    pick(each, ['name', 'ready', 'restartCount', 'state']);
  const volumes = spec.volumes?.flatMap(trimVolume);
  return {
    metadata: {
      ...pick(metadata, ['name', 'namespace', 'uid', 'resourceVersion', 'labels', 'ownerReferences']),
      creationTimestamp: metadata.creationTimestamp,
      deletionTimestamp: metadata.deletionTimestamp,
      annotations: pick(metadata.annotations, [CONSTRAINTS_ANNOTATION, MIRROR_ANNOTATION]),
    },
    spec: {
      ...pick(spec, [...PLACEMENT_FIELDS, 'nodeName', 'schedulerName', 'resourceClaims']),
      containers: spec.containers.map(trimContainer),
      initContainers: spec.initContainers?.map(trimContainer),
      overhead: addAmounts(countable(spec.overhead), whole),
      volumes: volumes?.length ? volumes : undefined,
    },
    status: {
      ...pick(status, ['phase', 'reason', 'podIP', 'nominatedNodeName', 'conditions']),
      containerStatuses: status?.containerStatuses?.map(trimStatus),
      initContainerStatuses: status?.initContainerStatuses?.map(trimStatus),
    },
  };
}

/** Names a feature of the pod that kube-scheduler takes into account and Berth cannot. */
export function unsupportedFeatureOf({ spec }: KubePod): string | undefined {
  if (spec.resourceClaims?.length) return 'dynamic resource allocation (spec.resourceClaims)';
  const source = UNSUPPORTED_VOLUMES.find((each) => spec.volumes?.some((volume) => each in volume));
  return source && `a volume of type ${source} without a claim`;
}

const CONSTRAINTS_MAX_LENGTH = 32_768;

/** Reads the annotation's YAML list, with or without a "constraints:" key above it. */
export function parseConstraints(text = ''): { constraints: Constraint[]; problem?: string } {
  const refuse = (why: string) => ({ constraints: [], problem: `the annotation ${CONSTRAINTS_ANNOTATION}${why}` });
  if (text.length > CONSTRAINTS_MAX_LENGTH) return refuse(` is longer than ${CONSTRAINTS_MAX_LENGTH} characters`);
  try {
    const value = parsePlainYaml(text) ?? [];
    const list = Object.keys(value).join() === 'constraints' ? Object.values(value)[0] : value;
    if (!Array.isArray(list)) return refuse(' must be a list of constraints');
    const constraints = list.map((item) => fromJson(ConstraintSchema, item));
    const [first] = checkConstraints(constraints);
    return first ? refuse(`${first.field}: ${first.message}`) : { constraints };
  } catch (error) {
    return refuse(` cannot be read: ${messageOf(error).slice(0, 200)}`);
  }
}
