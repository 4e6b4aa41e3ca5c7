import type { Constraint } from '../../../../gen/berth/v1/scheduling_pb.ts';
import { own } from '../../../model/resources/metadata.ts';
import { attributeKeyOf } from '../node.ts';
import type { PlacementPod } from '../pod.ts';
import type { ClusterState } from '../state/cluster-state.ts';
import type { NodeState } from '../state/node-state.ts';
import { BY_APP, type PodQuery } from '../state/pod-counters.ts';
import { attributeTest, countsPods, formatConstraint } from './attribute-rules.ts';
import { describeDomain, describePods, type PlacementRule, topologyKeyFor } from './rule.ts';
import { alternativesOf, numberOperand, textOperands } from './validate.ts';

type Test = Pick<PlacementRule, 'topologyKey' | 'cacheKey' | 'admits'> & {
  describe(nodeState: NodeState): string | undefined;
};

export function replicasQuery({ app, replaces }: PlacementPod): PodQuery {
  return {
    id: `replicas of ${app} but ${replaces}`,
    anchors: [{ key: BY_APP, values: [app] }],
    matches: (other) => other.app === app && other.uid !== replaces,
  };
}

/** UNIQUE, MAXPER and GROUPBY: each keeps the application's pods below a limit for every value of an attribute. */
function limitTest(state: ClusterState, pod: PlacementPod, rule: Constraint): Test {
  const replicas = state.podCounters.counter(replicasQuery(pod));
  const key = attributeKeyOf(rule);
  const sums = replicas.by(key);
  const listed = new Set(textOperands(rule));
  const topologyKey = topologyKeyFor(state, key);
  const possible = attributeTest(rule);
  let evenShare = { version: -1, limit: 0 };

  function limit(): number {
    if (rule.op !== 'GROUPBY') return rule.op === 'UNIQUE' ? 1 : numberOperand(rule);
    if (evenShare.version !== sums.version) {
      const total = [...listed].reduce((sum, value) => sum + (sums.counts.get(value) ?? 0), 0);
      evenShare = { version: sums.version, limit: Math.ceil((total + 1) / listed.size) };
    }
    return evenShare.limit;
  }

  return {
    topologyKey,
    cacheKey: () => `${replicas.serial}<${limit()}${topologyKey === undefined ? '' : `@${sums.version}`}`,
    admits: (nodeState) => (sums.at(nodeState) ?? 0) < limit() && possible(nodeState.node.attributes),
    describe(nodeState) {
      const count = sums.at(nodeState);
      return count ? `${count === 1 ? 'a replica' : `${count} replicas`} ${describeDomain(nodeState, key)}` : undefined;
    },
  };
}

function excludeTest(state: ClusterState, { app }: PlacementPod, rule: Constraint): Test {
  const counters = textOperands(rule).map((label) => {
    const colon = label.indexOf(':');
    const [key, value] = [label.slice(0, colon), label.slice(colon + 1)];
    return state.podCounters.counter({
      id: `labelled ${label} outside ${app}`,
      anchors: [{ key, values: [value] }],
      matches: (other) => other.app !== app && own(other.labels, key) === value,
    });
  });
  return {
    topologyKey: undefined,
    cacheKey: () => counters.map((counter) => counter.serial).join(),
    admits: (nodeState) => counters.every((counter) => !counter.nodes.has(nodeState)),
    describe: (nodeState) =>
      `${describePods(Math.max(...counters.map((counter) => counter.nodes.get(nodeState) ?? 0)))} it must avoid`,
  };
}

function testFor(state: ClusterState, pod: PlacementPod, rule: Constraint): Test {
  if (countsPods(rule)) return (rule.op === 'EXCLUDE' ? excludeTest : limitTest)(state, pod, rule);
  const test = attributeTest(rule);
  return {
    topologyKey: undefined,
    cacheKey: () => '',
    admits: (nodeState) => test(nodeState.node.attributes),
    describe: () => undefined,
  };
}

/** The rules for Berth constraints that count pods. Those that read only attributes are in eligibility.ts. */
export function constraintRules(state: ClusterState, pod: PlacementPod): PlacementRule[] {
  return pod.spec.constraints
    .filter((constraint) => alternativesOf(constraint).some(countsPods))
    .map((constraint) => {
      const alternatives = alternativesOf(constraint);
      const tests = alternatives.map((rule) => testFor(state, pod, rule));
      const text = formatConstraint(constraint);
      return {
        reason: 'constraint',
        summary: `failing ${text}`,
        topologyKey: tests.length === 1 ? tests[0]?.topologyKey : undefined,
        easedByArrivals: alternatives.some((rule) => rule.op === 'GROUPBY'),
        cacheKey: () => `${text} ${tests.map((test) => test.cacheKey())}`,
        admits: (nodeState) => tests.some((test) => test.admits(nodeState)),
        explain(nodeState) {
          const held = tests.flatMap((test) => test.describe(nodeState) ?? []).join(' and ');
          return {
            detail: held === '' ? `fails ${text}` : `already has ${held} (${text})`,
            remedy: `loosen or drop the constraint ${text}`,
          };
        },
      };
    });
}
