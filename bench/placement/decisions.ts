import { create } from '@bufbuild/protobuf';
import { admit } from '../../libs/decisions/kinds/admit.ts';
import { simulate } from '../../libs/decisions/placement/preview/simulate.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { manifestOf } from './berth.ts';
import { describeNode } from './pod-specs.ts';
import { nodeName, type PackingStrategy, type Scenario } from './scenarios.ts';
import type { TrialResults } from './system.ts';
import { verify } from './verify.ts';

/** The scheduler alone, as `berth simulate` runs it: nothing is sent or stored. The time includes reading the nodes. */
export function decide(scenario: Scenario, strategy: PackingStrategy = 'spread'): TrialResults {
  const nodes = scenario.nodes.map(describeNode).map(({ labels, capacity }, index) => {
    const name = nodeName(index);
    const metadata = { name, labels: { ...labels, 'kubernetes.io/hostname': name } };
    return create(kinds.Node.schema, { metadata, status: { capacity } });
  });
  const objects = [...nodes, ...scenario.groups.map((group) => admit(manifestOf(group), undefined).object)];
  const startMs = performance.now();
  const { placed } = simulate(objects, strategy);
  const tookMs = performance.now() - startMs;
  verify(
    scenario,
    placed.map(({ pod, node }) => ({ pod: pod.key.slice(pod.namespace.length + 1), node })),
  );
  return { perSecond: (placed.length * 1000) / tookMs, placed: placed.length };
}
