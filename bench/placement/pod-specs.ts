// A scenario in Kubernetes' form, which both Berth and Kubernetes accept.
import { type NodeShape, PODS_PER_NODE, type PodGroup, type PodResources } from './scenarios.ts';

export const GPU = 'example.com/gpu-thousandths';
const ZONE = 'topology.kubernetes.io/zone';

function quantitiesOf({ cpu, memory, gpu }: PodResources): Record<string, string> {
  return { cpu: `${cpu}m`, memory: `${memory}Mi`, ...(gpu > 0 && { [GPU]: `${gpu}` }) };
}

export function describeNode(node: NodeShape): { labels: Record<string, string>; capacity: Record<string, string> } {
  return { labels: { [ZONE]: node.zone }, capacity: { ...quantitiesOf(node), pods: `${PODS_PER_NODE}` } };
}

export function labelsOf({ name }: PodGroup): Record<string, string> {
  return { app: name };
}

export function podSpecOf(group: PodGroup): object {
  const limits = group.gpu > 0 ? { [GPU]: `${group.gpu}` } : {};
  const containers = [{ name: 'main', image: 'app', resources: { requests: quantitiesOf(group), limits } }];
  if (!group.apart) return { containers };
  const labelSelector = { matchLabels: labelsOf(group) };
  const perHost = { topologyKey: 'kubernetes.io/hostname', labelSelector };
  return {
    containers,
    topologySpreadConstraints: [{ topologyKey: ZONE, maxSkew: 1, whenUnsatisfiable: 'DoNotSchedule', labelSelector }],
    affinity: { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [perHost] } },
  };
}
