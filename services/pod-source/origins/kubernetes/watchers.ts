import { NamespaceSchema, type Node, NodeSchema } from '../../../../gen/berth/v1/cluster_pb.ts';
import {
  type PodDisruptionBudget,
  PodDisruptionBudgetSchema,
  PriorityClassSchema,
} from '../../../../gen/berth/v1/scheduling_pb.ts';
import { countable, type KubeObject, toMessage } from '../../../../libs/client/kubernetes/objects.ts';
import { createStorageWatchers } from '../../../../libs/client/kubernetes/storage-watchers.ts';
import { createWatcher, type KubeConnection } from '../../../../libs/client/kubernetes/watcher.ts';
import type { Labels } from '../../../../libs/model/resources/selectors.ts';
import { trimPod } from './read-pod.ts';

interface KubeNode extends KubeObject {
  readonly spec?: object;
  readonly status?: { readonly allocatable?: Labels; readonly nodeInfo?: { readonly kubeletVersion?: string } };
}

interface KubeBudget extends KubeObject {
  readonly spec?: { readonly minAvailable?: number | string; readonly maxUnavailable?: number | string };
}

interface CsiNode extends KubeObject {
  readonly spec: { readonly drivers?: { readonly name: string; readonly allocatable?: { count?: number } }[] | null };
}

interface CsiDriver extends KubeObject {
  readonly spec: { readonly storageCapacity?: boolean };
}

function readNode({ metadata, spec, status }: KubeNode): Node {
  return toMessage(NodeSchema, {
    metadata: { ...metadata, managedFields: undefined },
    spec,
    status: {
      ...status,
      images: undefined,
      allocatable: countable(status?.allocatable),
      nodeInfo: { ...status?.nodeInfo, agentVersion: status?.nodeInfo?.kubeletVersion },
      runtimes: ['container'],
    },
  });
}

function readBudget(budget: KubeBudget): PodDisruptionBudget {
  const { minAvailable, maxUnavailable } = budget.spec ?? {};
  const spec = { ...budget.spec, minAvailable: minAvailable?.toString(), maxUnavailable: maxUnavailable?.toString() };
  return toMessage(PodDisruptionBudgetSchema, { ...budget, spec });
}

/** How many volumes of each driver the node can attach, for the drivers that have a limit. */
function readAttachLimits({ spec }: CsiNode): ReadonlyMap<string, number> {
  const drivers = spec.drivers ?? [];
  return new Map(
    drivers.flatMap(({ name, allocatable: { count } = {} }) => (count === undefined ? [] : [[name, count]])),
  );
}

export function createWatchers(connection: KubeConnection) {
  const watch = <Raw extends KubeObject, Item>(path: string, read: (object: Raw) => Item) =>
    createWatcher(connection, { path, read });
  return {
    pods: watch('/api/v1/pods', trimPod),
    nodes: watch('/api/v1/nodes', readNode),
    namespaces: watch('/api/v1/namespaces', (object) => toMessage(NamespaceSchema, object)),
    priorityClasses: watch('/apis/scheduling.k8s.io/v1/priorityclasses', (raw) => toMessage(PriorityClassSchema, raw)),
    budgets: watch('/apis/policy/v1/poddisruptionbudgets', readBudget),
    attachLimits: watch('/apis/storage.k8s.io/v1/csinodes', readAttachLimits),
    tracksCapacity: watch('/apis/storage.k8s.io/v1/csidrivers', ({ spec }: CsiDriver) => spec.storageCapacity === true),
    ...createStorageWatchers(connection),
  };
}

export type ClusterWatchers = ReturnType<typeof createWatchers>;
