import { create, fromJson, type JsonObject } from '@bufbuild/protobuf';
import { NodeSchema, NodeStatusSchema } from '../../../gen/berth/v1/cluster_pb.ts';
import { PodSpecSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { evaluateNodes } from './explain/node-fit.ts';
import { type PlacementNode, toPlacementNode } from './node.ts';
import { NEW_POD, type PlacementPod, type PlacementStrategy } from './pod.ts';
import { Scheduler } from './scheduler.ts';
import { ClusterState } from './state/cluster-state.ts';

interface NodeOptions {
  labels?: Record<string, string>;
  size?: Record<string, string>;
  spec?: JsonObject;
  runtimes?: string[];
  nodeInfo?: { soleProcessGroup?: number; agentVersion?: string };
}

export function node(
  name: string,
  { labels = {}, size, spec = {}, runtimes = ['process'], nodeInfo }: NodeOptions = {},
) {
  const allocatable = { cpu: '4', memory: '8Gi', pods: '110', ...size };
  return toPlacementNode(
    fromJson(NodeSchema, { metadata: { name, labels }, spec }),
    create(NodeStatusSchema, { allocatable, runtimes, nodeInfo }),
  );
}

export type PodOptions = Partial<Omit<PlacementPod, 'spec'>> & {
  requests?: Record<string, string>;
  hostPort?: number;
  hostIP?: string;
  spec?: JsonObject;
};

/** The application of "web-1" is "web", which is also its app label. */
export function pod(
  name: string,
  { requests = {}, hostPort, hostIP = '', spec, ...rest }: PodOptions = {},
): PlacementPod {
  const { namespace = 'default' } = rest;
  const app = name.replace(/-\d+$/, '');
  const ports = hostPort ? [{ containerPort: 80, hostPort, hostIP }] : [];
  return {
    ...NEW_POD,
    key: `${namespace}/${name}`,
    uid: name,
    namespace,
    app: `${namespace}/Deployment/${app}`,
    labels: { app },
    spec: fromJson(PodSpecSchema, { containers: [{ name: 'main', ports, resources: { requests } }], ...spec }),
    priority: 0,
    mayPreempt: true,
    requiredNode: '',
    ...rest,
  };
}

/** Pods that share one template. */
export function replicas(app: string, count: number, options?: PodOptions): PlacementPod[] {
  const first = pod(app, options);
  return Array.from({ length: count }, (_, index) => ({
    ...first,
    key: `${first.key}-${index}`,
    uid: `${app}-${index}`,
  }));
}

export function schedulerOn(nodes: readonly PlacementNode[], strategy?: PlacementStrategy): Scheduler {
  const state = new ClusterState(strategy);
  for (const each of nodes) state.setNode(each);
  return new Scheduler(state);
}

/** Submits the pods, decides all that can be decided, and returns each bound pod's node and each victim, by uid. */
export function run(scheduler: Scheduler, pods: readonly PlacementPod[] = []) {
  for (const each of pods) scheduler.submit(each);
  const decisions = [...scheduler.scheduleAll()];
  return {
    bound: Object.fromEntries(decisions.flatMap(({ binds }) => binds.map((bind) => [bind.pod.uid, bind.node]))),
    victims: decisions.flatMap(({ preemptions }) =>
      preemptions.flatMap(({ victims }) => victims.map(({ uid }) => uid)),
    ),
  };
}

export function feasibleNodes(state: ClusterState, subject: PlacementPod): string[] {
  return evaluateNodes(state, subject).flatMap(({ node: name, failures }) => (failures.length === 0 ? [name] : []));
}
