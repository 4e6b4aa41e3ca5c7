import type { Container } from '../../../gen/berth/v1/container_pb.ts';
import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import { BerthError } from '../../basics/errors/berth-error.ts';
import { anyOf, quote } from '../../basics/text/wording.ts';
import type { Labels } from '../resources/selectors.ts';

const DEFAULT_CONTAINER_ANNOTATION = 'kubectl.kubernetes.io/default-container';

/** An empty name means the container that the pod's annotation names, or else its first. */
export function containerNamed(
  pod: { readonly name: string; readonly annotations: Labels; readonly spec: PodSpec | undefined },
  asked: string,
): Container {
  const all = [...(pod.spec?.containers ?? []), ...(pod.spec?.initContainers ?? [])];
  const named = (name: string | undefined): Container | undefined => all.find((each) => each.name === name);
  const chosen = asked === '' ? (named(pod.annotations[DEFAULT_CONTAINER_ANNOTATION]) ?? all[0]) : named(asked);
  if (chosen) return chosen;
  const choices = anyOf(all.map(({ name }) => name));
  throw new BerthError('NotFound', `pod ${pod.name} has no container ${quote(asked)}; choose ${choices}`);
}
