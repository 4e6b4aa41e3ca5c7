import type { Constraint } from '../../../../gen/berth/v1/scheduling_pb.ts';
import { own } from '../../../model/resources/metadata.ts';
import { attributeKeyOf } from '../node.ts';
import type { PlacementPod } from '../pod.ts';
import type { Fleet } from '../state/cluster-state.ts';
import type { Host } from '../state/node-state.ts';
import { BY_APP, type PodQuery } from '../state/pod-counters.ts';
import { attributeTest, countsPods, formatConstraint } from './attribute-rules.ts';
import { pods, type Rule, topologyKeyFor, whereabouts } from './rule.ts';
import { alternativesOf, numberOperand, textOperands } from './validate.ts';

type Test = Pick<Rule, 'topologyKey' | 'stamp' | 'admits'> & { describe(host: Host): string | undefined };

export function replicasOf({ app, replaces }: PlacementPod): PodQuery {
  return {
    id: `replicas of ${app} but ${replaces}`,
    anchors: [{ key: BY_APP, values: [app] }],
    matches: (other) => other.app === app && other.uid !== replaces,
  };
}

/** UNIQUE, MAXPER and GROUPBY: each keeps the application's pods below a limit for every value of an attribute. */
function limitTest(fleet: Fleet, pod: PlacementPod, rule: Constraint): Test {
  const replicas = fleet.census.tally(replicasOf(pod));
  const key = attributeKeyOf(rule);
  const sums = replicas.by(key);
  const listed = new Set(textOperands(rule));
  const topologyKey = topologyKeyFor(fleet, key);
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
    stamp: () => `${replicas.serial}<${limit()}${topologyKey === undefined ? '' : `@${sums.version}`}`,
    admits: (host) => (sums.at(host) ?? 0) < limit() && possible(host.node.attributes),
    describe(host) {
      const count = sums.at(host);
      return count ? `${count === 1 ? 'a replica' : `${count} replicas`} ${whereabouts(host, key)}` : undefined;
    },
  };
}

function excludeTest(fleet: Fleet, { app }: PlacementPod, rule: Constraint): Test {
  const tallies = textOperands(rule).map((label) => {
    const colon = label.indexOf(':');
    const [key, value] = [label.slice(0, colon), label.slice(colon + 1)];
    return fleet.census.tally({
      id: `labelled ${label} outside ${app}`,
      anchors: [{ key, values: [value] }],
      matches: (other) => other.app !== app && own(other.labels, key) === value,
    });
  });
  return {
    topologyKey: undefined,
    stamp: () => tallies.map((tally) => tally.serial).join(),
    admits: (host) => tallies.every((tally) => !tally.hosts.has(host)),
    describe: (host) => `${pods(Math.max(...tallies.map((tally) => tally.hosts.get(host) ?? 0)))} it must avoid`,
  };
}

function testFor(fleet: Fleet, pod: PlacementPod, rule: Constraint): Test {
  if (countsPods(rule)) return (rule.op === 'EXCLUDE' ? excludeTest : limitTest)(fleet, pod, rule);
  const test = attributeTest(rule);
  return {
    topologyKey: undefined,
    stamp: () => '',
    admits: (host) => test(host.node.attributes),
    describe: () => undefined,
  };
}

/** The constraints that count pods. Those that read only attributes are eligibility checks. */
export function constraintRules(fleet: Fleet, pod: PlacementPod): Rule[] {
  return pod.spec.constraints
    .filter((constraint) => alternativesOf(constraint).some(countsPods))
    .map((constraint) => {
      const alternatives = alternativesOf(constraint);
      const tests = alternatives.map((rule) => testFor(fleet, pod, rule));
      const text = formatConstraint(constraint);
      return {
        reason: 'constraint',
        summary: `failing ${text}`,
        topologyKey: tests.length === 1 ? tests[0]?.topologyKey : undefined,
        easedByArrivals: alternatives.some((rule) => rule.op === 'GROUPBY'),
        stamp: () => `${text} ${tests.map((test) => test.stamp())}`,
        admits: (host) => tests.some((test) => test.admits(host)),
        explain(host) {
          const held = tests.flatMap((test) => test.describe(host) ?? []).join(' and ');
          return {
            detail: held === '' ? `fails ${text}` : `already has ${held} (${text})`,
            remedy: `loosen or drop the constraint ${text}`,
          };
        },
      };
    });
}
