import { equals } from '@bufbuild/protobuf';
import { type Container, ContainerPortSchema } from '../../../gen/berth/v1/container_pb.ts';
import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import type { PodRecord } from '../../../libs/model/pods/pod-record.ts';
import type { PodFilter } from './filter-chain.ts';

export type RegistryEvent = 'bound' | 'incompatible';

/** The pods bound to one node, by uid. It is rebuilt from the stored bindings, and stores nothing itself. */
export interface PodRegistry {
  /** A pod that is already known is ignored. */
  bind(pod: PodRecord): void;
  /** The pod with the ports that it was bound with. Undefined if the pod is unknown or its containers differ. */
  update(pod: PodRecord): PodRecord | undefined;
  /** Forgets every other pod. */
  retain(uids: ReadonlySet<string>): void;
}

function samePorts({ ports: a }: Container, { ports: b }: Container): boolean {
  return a.length === b.length && a.every((port, index) => b[index] && equals(ContainerPortSchema, port, b[index]));
}

/** Returns `spec` itself when no port differs, so that its stored bytes can still be forwarded. */
function withPortsOf(bound: PodSpec, spec: PodSpec): PodSpec | undefined {
  if (bound === spec) return spec;
  if (bound.containers.length !== spec.containers.length) return undefined;
  const containers: Container[] = [];
  for (const container of spec.containers) {
    const original = bound.containers.find(({ name }) => name === container.name);
    if (original === undefined) return undefined;
    containers.push(samePorts(original, container) ? container : { ...container, ports: original.ports });
  }
  return containers.every((container, index) => container === spec.containers[index]) ? spec : { ...spec, containers };
}

export function createRegistry(publish: (event: RegistryEvent, pod: PodRecord) => void): PodRegistry {
  const pods = new Map<string, PodRecord>();
  return {
    bind(pod) {
      if (pods.has(pod.metadata.uid)) return;
      pods.set(pod.metadata.uid, pod);
      publish('bound', pod);
    },
    update(pod) {
      const known = pods.get(pod.metadata.uid);
      if (known === undefined) return undefined;
      const spec = withPortsOf(known.spec, pod.spec);
      if (spec === undefined) {
        publish('incompatible', pod);
        return undefined;
      }
      const copy = spec === pod.spec ? pod : { ...pod, spec };
      pods.set(pod.metadata.uid, copy);
      return copy;
    },
    retain(uids) {
      for (const uid of pods.keys()) if (!uids.has(uid)) pods.delete(uid);
    },
  };
}

/** Accepts the pods that the registry can update. Afterwards the registry forgets all other pods. */
export function registeredFilter(registry: PodRegistry): PodFilter {
  const accepted = new Set<string>();
  return {
    before: () => accepted.clear(),
    evaluate(pod) {
      const copy = registry.update(pod);
      if (copy) accepted.add(pod.metadata.uid);
      return { accepted: copy !== undefined, pod: copy ?? pod };
    },
    after: () => registry.retain(accepted),
  };
}
