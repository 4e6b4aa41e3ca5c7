import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import type {
  NodeAffinity,
  NodeSelectorTerm,
  PodAffinity,
  PodAffinityTerm,
  Toleration,
  TopologySpreadConstraint,
} from '../../../gen/berth/v1/scheduling_pb.ts';
import type { Field } from '../../model/resources/field.ts';
import { checkConstraints } from '../placement/constraints/validate.ts';
import { GANG_MAX_MEMBERS } from '../placement/pod.ts';
import {
  checkLabelKey,
  checkLabels,
  checkLabelValue,
  checkName,
  checkOptionalName,
  checkRequirement,
  checkResourceList,
  checkSelector,
  nameForms,
  SET_OPERATORS,
} from './names.ts';
import { checkChoice, checkOptionalChoice, checkRange, createUniqueCheck, isPresent } from './values.ts';

export const TAINT_EFFECTS = ['NoSchedule', 'PreferNoSchedule', 'NoExecute'];
export const PREEMPTION_POLICIES = ['PreemptLowerPriority', 'Never'];
const NODE_OPERATORS = [...SET_OPERATORS, 'Gt', 'Lt'];
const REQUIRED = 'requiredDuringSchedulingIgnoredDuringExecution';
const PREFERRED = 'preferredDuringSchedulingIgnoredDuringExecution';

function checkNodeTerm({ matchExpressions, matchFields }: NodeSelectorTerm, field: Field): void {
  field.each('matchExpressions', matchExpressions, (each, item) => checkRequirement(each, item, NODE_OPERATORS));
  field.each('matchFields', matchFields, (each, item) => {
    if (checkChoice(each.key, item.at('key'), ['metadata.name'])) checkRequirement(each, item, ['In', 'NotIn']);
  });
}

function checkNodeAffinity(affinity: NodeAffinity, field: Field): void {
  const terms = affinity[REQUIRED]?.nodeSelectorTerms;
  if (terms?.length === 0) field.at(REQUIRED).at('nodeSelectorTerms').refuseMissing('needs at least one term');
  field.at(REQUIRED).each('nodeSelectorTerms', terms ?? [], checkNodeTerm);
  field.each(PREFERRED, affinity[PREFERRED], ({ weight, preference }, item) => {
    checkRange(weight, item.at('weight'), 1, 100);
    if (isPresent(preference, item.at('preference'))) checkNodeTerm(preference, item.at('preference'));
  });
}

function checkPodTerm(term: PodAffinityTerm, field: Field): void {
  checkLabelKey(term.topologyKey, field.at('topologyKey'));
  checkSelector(term.labelSelector, field.at('labelSelector'));
  checkSelector(term.namespaceSelector, field.at('namespaceSelector'));
  field.each('namespaces', term.namespaces, (name, item) => checkName(name, item, nameForms.label));
  field.each('matchLabelKeys', term.matchLabelKeys, checkLabelKey);
  field.each('mismatchLabelKeys', term.mismatchLabelKeys, checkLabelKey);
}

function checkPodAffinity(affinity: PodAffinity, field: Field): void {
  field.each(REQUIRED, affinity[REQUIRED], checkPodTerm);
  field.each(PREFERRED, affinity[PREFERRED], ({ weight, podAffinityTerm }, item) => {
    checkRange(weight, item.at('weight'), 1, 100);
    const term = item.at('podAffinityTerm');
    if (isPresent(podAffinityTerm, term)) checkPodTerm(podAffinityTerm, term);
  });
}

function checkToleration({ key, operator, value, effect, tolerationSeconds }: Toleration, field: Field): void {
  if (key !== '') checkLabelKey(key, field.at('key'));
  else if (operator !== 'Exists') field.at('operator').refuse('must be Exists when there is no key');
  checkOptionalChoice(operator, field.at('operator'), ['Equal', 'Exists']);
  if (operator === 'Exists' && value !== '') field.at('value').refuse('must be empty when the operator is Exists');
  checkLabelValue(value, field.at('value'));
  checkOptionalChoice(effect, field.at('effect'), TAINT_EFFECTS);
  if (tolerationSeconds !== undefined && effect !== 'NoExecute') {
    field.at('effect').refuse('must be NoExecute when tolerationSeconds is set');
  }
}

function checkSpread(spread: TopologySpreadConstraint, field: Field): void {
  checkRange(spread.maxSkew, field.at('maxSkew'), 1);
  checkLabelKey(spread.topologyKey, field.at('topologyKey'));
  checkChoice(spread.whenUnsatisfiable, field.at('whenUnsatisfiable'), ['DoNotSchedule', 'ScheduleAnyway']);
  checkSelector(spread.labelSelector, field.at('labelSelector'));
  if (spread.labelSelector === undefined) field.warn('has no labelSelector, so it counts no pods and spreads nothing');
  checkRange(spread.minDomains, field.at('minDomains'), 1);
  if (spread.minDomains !== undefined && spread.whenUnsatisfiable === 'ScheduleAnyway') {
    field.at('minDomains').refuseMissing('needs whenUnsatisfiable: DoNotSchedule');
  }
  checkOptionalChoice(spread.nodeAffinityPolicy, field.at('nodeAffinityPolicy'), ['Honor', 'Ignore']);
  checkOptionalChoice(spread.nodeTaintsPolicy, field.at('nodeTaintsPolicy'), ['Honor', 'Ignore']);
  field.each('matchLabelKeys', spread.matchLabelKeys, checkLabelKey);
}

/** The fields of a pod's spec that say where it may run. */
export function checkPlacement(spec: PodSpec, field: Field): void {
  checkOptionalName(spec.nodeName, field.at('nodeName'), nameForms.subdomain);
  checkLabels(spec.nodeSelector, field.at('nodeSelector'));
  const { nodeAffinity, podAffinity, podAntiAffinity } = spec.affinity ?? {};
  if (nodeAffinity) checkNodeAffinity(nodeAffinity, field.at('affinity').at('nodeAffinity'));
  if (podAffinity) checkPodAffinity(podAffinity, field.at('affinity').at('podAffinity'));
  if (podAntiAffinity) checkPodAffinity(podAntiAffinity, field.at('affinity').at('podAntiAffinity'));
  field.each('tolerations', spec.tolerations, checkToleration);
  field.each('topologySpreadConstraints', spec.topologySpreadConstraints, checkSpread);
  for (const problem of checkConstraints(spec.constraints)) {
    field.at(`constraints${problem.field}`).refuse(problem.message);
  }
  if (spec.gang) {
    checkName(spec.gang.name, field.at('gang').at('name'), nameForms.subdomain);
    checkRange(spec.gang.minMembers, field.at('gang').at('minMembers'), 1, GANG_MAX_MEMBERS);
  }
  checkOptionalName(spec.priorityClassName, field.at('priorityClassName'), nameForms.subdomain);
  checkOptionalChoice(spec.preemptionPolicy, field.at('preemptionPolicy'), PREEMPTION_POLICIES);
  checkOptionalChoice(spec.placementStrategy, field.at('placementStrategy'), ['spread', 'binpack']);
  checkRange(spec.retainNodeSeconds, field.at('retainNodeSeconds'), 0);
  checkResourceList(spec.overhead, field.at('overhead'));
  const checkUniqueGate = createUniqueCheck();
  field.each('schedulingGates', spec.schedulingGates, ({ name }, item) => {
    checkLabelKey(name, item.at('name'));
    checkUniqueGate(name, item.at('name'));
  });
}
