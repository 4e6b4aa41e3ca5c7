import type { Taint, Toleration } from '../../../../gen/berth/v1/scheduling_pb.ts';

type TaintFields = Pick<Taint, 'key' | 'value' | 'effect'>;

/** As in Kubernetes, an empty key or effect stands for any. */
function tolerates(toleration: Toleration, taint: TaintFields): boolean {
  if (toleration.effect !== '' && toleration.effect !== taint.effect) return false;
  if (toleration.key !== '' && toleration.key !== taint.key) return false;
  return toleration.operator === 'Exists' || toleration.value === taint.value;
}

export function isTolerated(tolerations: readonly Toleration[], taint: TaintFields): boolean {
  return tolerations.some((toleration) => tolerates(toleration, taint));
}

/** In Kubernetes a cordon is also this taint, so a pod can tolerate it. */
export function toleratesCordon(tolerations: readonly Toleration[]): boolean {
  return isTolerated(tolerations, { key: 'node.kubernetes.io/unschedulable', value: '', effect: 'NoSchedule' });
}

/** How long a running pod may stay once a NoExecute taint is added: 0 if it is not tolerated, and at most Infinity. */
export function toleratedSeconds(tolerations: readonly Toleration[], taint: TaintFields): number {
  const matching = tolerations.filter((toleration) => tolerates(toleration, taint));
  if (matching.length === 0) return 0;
  return Math.max(0, Math.min(...matching.map((each) => each.tolerationSeconds ?? Number.POSITIVE_INFINITY)));
}

export function formatTaint({ key, value, effect }: TaintFields): string {
  return `${key}${value && `=${value}`}:${effect}`;
}
