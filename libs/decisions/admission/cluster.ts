import type { Cluster, Node } from '../../../gen/berth/v1/cluster_pb.ts';
import type { PriorityClass } from '../../../gen/berth/v1/scheduling_pb.ts';
import type { Field } from '../../model/resources/field.ts';
import { LOCAL_CLUSTER } from '../../transport/bus/subjects.ts';
import { checkLabelKey, checkLabelValue, checkName, nameForms } from './names.ts';
import { PREEMPTION_POLICIES, TAINT_EFFECTS } from './placement.ts';
import { checkChoice, checkResourceList, createUniqueCheck, IMMUTABLE } from './values.ts';

/** Higher values are kept for the classes whose names start with "system-". */
const USER_PRIORITY_MAX = 1_000_000_000;

const OFFERED_BY_AGENTS = ['cpu', 'memory', 'ephemeral-storage', 'pods'];

export function admitNode({ spec, status }: Node, root: Field): void {
  const checkUniqueTaint = createUniqueCheck();
  root.at('spec').each('taints', spec?.taints ?? [], ({ key, value, effect }, item) => {
    checkLabelKey(key, item.at('key'));
    checkLabelValue(value, item.at('value'));
    checkChoice(effect, item.at('effect'), TAINT_EFFECTS);
    checkUniqueTaint(`${key}:${effect}`, item);
  });
  checkResourceList(spec?.extendedResources ?? {}, root.at('spec.extendedResources'));
  for (const name of Object.keys(spec?.extendedResources ?? {})) {
    if (OFFERED_BY_AGENTS.includes(name))
      root.at('spec.extendedResources').refuse(`${name} is offered by the node's agent`);
  }
  // A simulation takes a node's size from its status.
  checkResourceList(status?.capacity ?? {}, root.at('status.capacity'));
  checkResourceList(status?.allocatable ?? {}, root.at('status.allocatable'));
}

export function admitPriorityClass(object: PriorityClass, root: Field, existing: PriorityClass | undefined): void {
  object.preemptionPolicy ||= 'PreemptLowerPriority';
  checkChoice(object.preemptionPolicy, root.at('preemptionPolicy'), PREEMPTION_POLICIES);
  if (object.value > USER_PRIORITY_MAX && !object.metadata?.name.startsWith('system-')) {
    root.at('value').refuse(`must be at most ${USER_PRIORITY_MAX}`);
  }
  for (const name of ['value', 'preemptionPolicy'] as const) {
    if (existing && existing[name] !== object[name]) root.at(name).refuse(IMMUTABLE);
  }
}

export function admitCluster({ metadata, spec }: Cluster, root: Field): void {
  if (metadata?.name === LOCAL_CLUSTER) root.at('metadata.name').refuse("is the name of Berth's own cluster");
  if (spec === undefined || spec.inCluster === (spec.secretName !== '')) {
    root.at('spec').refuse('needs either secretName or inCluster');
    return;
  }
  if (spec.secretName) checkName(spec.secretName, root.at('spec.secretName'), nameForms.subdomain);
  spec.schedulerName ||= 'berth';
  checkName(spec.schedulerName, root.at('spec.schedulerName'), nameForms.subdomain);
}
