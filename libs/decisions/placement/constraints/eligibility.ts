// The checks that depend on a node alone, and not on the pods that run there.
import type { Node } from '../../../../gen/berth/v1/cluster_pb.ts';
import type { PodSpec } from '../../../../gen/berth/v1/pod_pb.ts';
import type { Constraint, NodeSelector, NodeSelectorTerm, Taint } from '../../../../gen/berth/v1/scheduling_pb.ts';
import { getOrAdd } from '../../../basics/collections/maps.ts';
import { metaOf, own } from '../../../model/resources/metadata.ts';
import { hasLabels, meetsRequirement } from '../../../model/resources/selectors.ts';
import type { NodeCheck } from '../check.ts';
import { attributeKeyOf, attributesOf, type PlacementNode } from '../node.ts';
import { agentVersionChecks } from './agent-version.ts';
import { attributeTest, formatConstraint } from './attribute-rules.ts';
import { formatTaint, isTolerated } from './taints.ts';
import { alternativesOf } from './validate.ts';

type Labelled = Pick<PlacementNode, 'name' | 'attributes' | 'taints'>;

/** As in Kubernetes, an empty term matches nothing. */
export function matchesNodeTerm({ matchExpressions, matchFields }: NodeSelectorTerm, node: Labelled): boolean {
  return (
    matchExpressions.length + matchFields.length > 0 &&
    matchExpressions.every((requirement) => meetsRequirement(requirement, node.attributes)) &&
    matchFields.every((requirement) => meetsRequirement(requirement, { 'metadata.name': node.name }))
  );
}

export function taintCheck({ tolerations }: PodSpec, { onlyNoExecute = false } = {}): NodeCheck<Labelled> {
  const repels = (taint: Taint): boolean =>
    (taint.effect === 'NoExecute' || (taint.effect === 'NoSchedule' && !onlyNoExecute)) &&
    !isTolerated(tolerations, taint);
  return {
    reason: 'taint',
    summary: 'with a taint the pod does not tolerate',
    admits: (node) => !node.taints.some(repels),
    explain(node) {
      const taints = node.taints.filter(repels).map(formatTaint).join(', ');
      return {
        detail: `has the taint ${taints}`,
        remedy: `tolerate ${taints}`,
        nodeRemedy: `remove the taint ${taints} from ${node.name}`,
      };
    },
  };
}

/** The checks for the nodeSelector and the required node affinity. */
export function selectionChecks({ nodeSelector, affinity }: PodSpec): NodeCheck<Labelled>[] {
  const checks: NodeCheck<Labelled>[] = [];
  if (Object.keys(nodeSelector).length > 0) {
    checks.push({
      reason: 'node-selector',
      summary: 'not matching the nodeSelector',
      admits: (node) => hasLabels(nodeSelector, node.attributes),
      explain(node) {
        const lacking = Object.entries(nodeSelector).filter(([key, value]) => own(node.attributes, key) !== value);
        const pairs = lacking.map(([key, value]) => `${key}=${value}`).join(' ');
        const renames = lacking.some(([key]) => key === 'hostname' || key === 'kubernetes.io/hostname');
        return {
          detail: `lacks the nodeSelector's ${pairs}`,
          remedy: renames ? `drop ${pairs} from the nodeSelector` : `run "berth node label ${node.name} ${pairs}"`,
        };
      },
    });
  }
  const required = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution;
  if (required) {
    checks.push({
      reason: 'node-affinity',
      summary: 'not matching the node affinity',
      admits: (node) => required.nodeSelectorTerms.some((term) => matchesNodeTerm(term, node)),
      explain: (node) => ({
        detail: 'does not match the required node affinity',
        remedy: `widen the node affinity to take in ${node.name}`,
      }),
    });
  }
  return checks;
}

function attributeCheck(constraint: Constraint): NodeCheck<Labelled> {
  const rules = alternativesOf(constraint);
  const tests = rules.map(attributeTest);
  const text = formatConstraint(constraint);
  return {
    reason: 'constraint',
    summary: `failing ${text}`,
    admits: (node) => tests.some((test) => test(node.attributes)),
    explain(node) {
      const held = [...new Set(rules.map((rule) => rule.attribute))].map((name) => {
        const value = own(node.attributes, attributeKeyOf({ attribute: name }));
        return value === undefined ? `no ${name} label` : `${name}=${value}`;
      });
      return {
        detail: `has ${held.join(' and ')}, which fails ${text}`,
        remedy: `drop the constraint ${text}`,
        unwanted: true,
      };
    },
  };
}

function runtimeChecks({ containers, initContainers }: PodSpec): NodeCheck<PlacementNode>[] {
  const needed = new Set([...initContainers, ...containers].map(({ image }) => (image ? 'container' : 'process')));
  return [...needed].map((runtime) => ({
    reason: 'runtime',
    summary: `without the ${runtime} runtime`,
    admits: (node) => node.runtimes.includes(runtime),
    explain: ({ name }) =>
      runtime === 'container'
        ? { detail: 'has no container runtime, which an image needs', remedy: `start Docker or Podman on ${name}` }
        : {
            detail: 'does not run host processes',
            remedy: 'give every container an image',
            nodeRemedy: `let ${name} run host processes`,
          },
  }));
}

/** Only host processes are checked. For a container the engine applies the group, which needs no root. */
function fsGroupChecks(spec: PodSpec): NodeCheck<PlacementNode>[] {
  const group = spec.securityContext?.fsGroup;
  if (group === undefined || [...spec.initContainers, ...spec.containers].every(({ image }) => image)) return [];
  return [
    {
      reason: 'runtime',
      summary: `unable to give a host process the fsGroup ${group}`,
      admits: (node) => (node.soleProcessGroup ?? group) === group,
      explain: ({ name }) => ({
        detail: `has an agent that is not root, and cannot give a host process the fsGroup ${group}`,
        remedy: `drop fsGroup, or run the agent on ${name} as root`,
      }),
    },
  ];
}

export function eligibilityChecks(spec: PodSpec): NodeCheck<PlacementNode>[] {
  return [
    ...selectionChecks(spec),
    ...spec.constraints.map(attributeCheck),
    taintCheck(spec, { onlyNoExecute: spec.nodeName !== '' }),
    ...runtimeChecks(spec),
    ...fsGroupChecks(spec),
    ...agentVersionChecks(spec),
  ];
}

export function pinCheck(required: string): NodeCheck<Pick<PlacementNode, 'name'>> {
  return {
    reason: 'pinned',
    summary: `other than ${required}, to which the pod is pinned`,
    admits: (node) => node.name === required,
    explain: () => ({ detail: `is not ${required}, to which the pod is pinned`, remedy: `unpin it from ${required}` }),
  };
}

/** Kept apart from the pod's own node affinity, which also narrows the nodes that a topology spread counts. */
export function volumeAffinityCheck({ nodeSelectorTerms }: NodeSelector): NodeCheck<Labelled> {
  return {
    reason: 'volume-node',
    summary: 'out of reach of its volumes',
    admits: (node) => nodeSelectorTerms.some((term) => matchesNodeTerm(term, node)),
    explain: ({ name }) => ({
      detail: "does not match its volume's node affinity",
      remedy: `give the pod a volume that ${name} can reach`,
    }),
  };
}

const labelChecks = new WeakMap<PodSpec, NodeCheck<Labelled>[]>();

export function mayRunOnChecks(spec: PodSpec, running: boolean): NodeCheck<Labelled>[] {
  const onLabels = getOrAdd(labelChecks, spec, () => [
    ...(spec.nodeName ? [pinCheck(spec.nodeName)] : []),
    ...selectionChecks(spec),
    ...spec.constraints.map(attributeCheck),
  ]);
  return [...onLabels, taintCheck(spec, { onlyNoExecute: running || spec.nodeName !== '' })];
}

/**
 * Whether a node's labels and taints allow the pod: its nodeName, nodeSelector, required node affinity, tolerations and
 * what its constraints ask of attributes. Capacity, runtimes, a cordon and other pods are ignored. With `running`, so
 * are NoSchedule taints, since they do not evict a pod that is already there.
 */
export function mayRunOn(spec: PodSpec, node: Node, { running = false } = {}): boolean {
  const subject = { name: metaOf(node).name, attributes: attributesOf(node), taints: node.spec?.taints ?? [] };
  return mayRunOnChecks(spec, running).every((check) => check.admits(subject));
}
