import { claim, directory, replicatingClasses, usedGib } from '../disks/disks.fixture.ts';
import type { StorageObject } from '../disks/storage-index.ts';
import { node, type PodOptions, pod, schedulerOn } from '../placement.fixture.ts';
import type { Scheduler } from '../scheduler.ts';

type NodeSketch = Parameters<typeof node>[1] & { disk?: string; status?: object };

/** Each node replicates, and has a directory of 10Gi unless told otherwise. */
export function fleet(nodes: Record<string, NodeSketch>, ...objects: StorageObject[]): Scheduler {
  const entries = Object.entries(nodes);
  const scheduler = schedulerOn(entries.map(([name, sketch]) => node(name, sketch)));
  const inventories = entries.map(([name, { disk = '10Gi', status }]) => directory(name, disk, status));
  for (const object of [...replicatingClasses(), ...inventories, ...objects]) scheduler.state.disks.set(object);
  return scheduler;
}

export const claimOf = (name: string, size: string, storageClassName = 'copies2', rest = {}) =>
  claim(name, size, { storageClassName, ...rest });

export function using(name: string, claims: string[], { spec, ...options }: PodOptions = {}) {
  const volumes = claims.map((claimName) => ({ name: claimName, persistentVolumeClaim: { claimName } }));
  return pod(name, { ...options, spec: { volumes, restartPolicy: 'Always', ...spec } });
}

/** The pod's node, then those of its replicas. */
export function nodesOfPod({ state }: Scheduler, uid: string): string[] {
  const placed = state.placed.get(uid);
  return placed ? [placed.nodeState.node.name, ...(placed.pod.replicaNodes ?? [])] : [];
}

export function usedByNode({ state }: Scheduler): Record<string, number> {
  return Object.fromEntries([...state.nodes.keys()].map((name) => [name, usedGib(state.disks, name)[0]]));
}
