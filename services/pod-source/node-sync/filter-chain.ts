import { create } from '@bufbuild/protobuf';
import { type EnvVar, EnvVarSchema } from '../../../gen/berth/v1/container_pb.ts';
import { isMirror, type PodRecord } from '../../../libs/model/pods/pod-record.ts';

/** A filter that does not accept the pod abstains, and cannot veto it. Either way, the returned pod is passed on. */
export interface PodFilterResult {
  readonly accepted: boolean;
  readonly pod: PodRecord;
}

export type FilterFunction = (pod: PodRecord) => PodFilterResult;

export type PodFilter = FilterFunction | { before?(count: number): void; evaluate: FilterFunction; after?(): void };

/** Filters a node's whole set of pods. The first filter to accept a pod wins; a pod that none accepts is left out. */
export function runFilters(chain: readonly PodFilter[], pods: readonly PodRecord[]): PodRecord[] {
  const filters = chain.map((filter) => (typeof filter === 'function' ? { evaluate: filter } : filter));
  for (const filter of filters) filter.before?.(pods.length);
  const accepted: PodRecord[] = [];
  for (let pod of pods) {
    for (const filter of filters) {
      const result = filter.evaluate(pod);
      pod = result.pod;
      if (!result.accepted) continue;
      accepted.push(pod);
      break;
    }
  }
  for (const filter of filters) filter.after?.();
  return accepted.sort((a, b) => compare(a.metadata.namespace, b.metadata.namespace) || compare(a.key, b.key));
}

function compare(a: string, b: string): number {
  return a < b ? -1 : Number(a > b);
}

export type EnvOverlay = readonly { readonly name: string; readonly value: string }[];

/** Replaces variables where they stand and appends the rest, in every regular container. Always abstains. */
export function overlayFilter(overlay: EnvOverlay): FilterFunction {
  const variables = new Map(overlay.map((variable) => [variable.name, create(EnvVarSchema, variable)]));
  const overlaid = (env: readonly EnvVar[]): EnvVar[] => [
    ...env.map((variable) => variables.get(variable.name) ?? variable),
    ...[...variables.values()].filter(({ name }) => !env.some((variable) => variable.name === name)),
  ];
  return (pod) => {
    const containers = pod.spec.containers.map((container) => ({ ...container, env: overlaid(container.env) }));
    return { accepted: false, pod: { ...pod, spec: { ...pod.spec, containers } } };
  };
}

const mirrorFilter: FilterFunction = (pod) => ({ accepted: isMirror(pod), pod });

/** The overlay that was configured first runs last, and so wins a conflict. */
export function buildChain(overlays: readonly EnvOverlay[], registered: PodFilter): PodFilter[] {
  const edits = overlays.filter((overlay) => overlay.length > 0).map(overlayFilter);
  return [...edits.reverse(), mirrorFilter, registered];
}
