import { create } from '@bufbuild/protobuf';
import { InvalidArgumentError } from 'commander';
import {
  type Container,
  type ResourceRequirements,
  ResourceRequirementsSchema,
} from '../../gen/berth/v1/container_pb.ts';
import type { Pod, PodSpec } from '../../gen/berth/v1/pod_pb.ts';
import { invalid, messageOf } from '../../libs/basics/errors/berth-error.ts';
import { quote } from '../../libs/basics/text/wording.ts';
import { parseAmount } from '../../libs/model/resources/quantity.ts';

type Sizes = Readonly<Record<string, string>>;

export interface ResizeOptions {
  /** May be left out when a pod has one container. */
  readonly container?: string;
  readonly requests?: Sizes;
  readonly limits?: Sizes;
}

/** Reads an option such as "cpu=500m,memory=1Gi". */
export function sizesOption(text: string, earlier: Sizes = {}): Sizes {
  const sizes = text.split(',').map((pair) => {
    const [, resource, quantity] = /^\s*(cpu|memory)=(\S+)\s*$/.exec(pair) ?? [];
    if (!resource || !quantity) throw new InvalidArgumentError('expected cpu=QUANTITY, memory=QUANTITY or both');
    try {
      parseAmount(resource, quantity);
    } catch (error) {
      throw new InvalidArgumentError(messageOf(error));
    }
    return [resource, quantity];
  });
  return { ...earlier, ...Object.fromEntries(sizes) };
}

export function containerToResize(spec: PodSpec | undefined, name: string | undefined): Container {
  const { containers = [], initContainers = [] } = spec ?? {};
  const all = [...containers, ...initContainers.filter(({ restartPolicy }) => restartPolicy === 'Always')];
  const chosen = name === undefined && containers.length === 1 ? containers[0] : all.find((each) => each.name === name);
  if (chosen) return chosen;
  const problem = name === undefined ? 'say which container with -c' : `there is no container ${quote(name)}`;
  invalid(`${problem}; there are ${all.map((each) => each.name).join(', ')}`);
}

/** Changes `spec` in place, and returns the resized container. */
export function resizeIn(spec: PodSpec | undefined, { container: name, requests, limits }: ResizeOptions): Container {
  const container = containerToResize(spec, name);
  container.resources = create(ResourceRequirementsSchema, {
    requests: { ...container.resources?.requests, ...requests },
    limits: { ...container.resources?.limits, ...limits },
  });
  return container;
}

function amountsOf(resources: ResourceRequirements | undefined): string {
  const lists = [{ ...resources?.limits, ...resources?.requests }, resources?.limits ?? {}];
  return lists.flatMap((list) => ['cpu', 'memory'].map((name) => parseAmount(name, list[name] ?? '0'))).join();
}

/** True once the node reports the container's new size, or if it is not running and so will start with that size. */
export function isSizeApplied({ status }: Pod, { name, resources }: Container): boolean {
  const reported = [...(status?.containerStatuses ?? []), ...(status?.initContainerStatuses ?? [])].find(
    (each) => each.name === name,
  );
  return !reported?.state?.running || amountsOf(reported.resources) === amountsOf(resources);
}
