import assert from 'node:assert/strict';
import { countPods, nodeName, PODS_PER_NODE, type Scenario } from './scenarios.ts';

/** One bound pod, as read back from the system that placed it. */
export interface BoundPod {
  readonly pod: string;
  readonly node: string;
  readonly volumes?: readonly { readonly node: string; readonly sizeGiB: number }[];
}

function createCounter(): (key: string, amount?: number) => number {
  const counts = new Map<string, number>();
  return (key, amount = 1) => {
    const count = (counts.get(key) ?? 0) + amount;
    counts.set(key, count);
    return count;
  };
}

/** Throws unless each pod is bound once, nothing is overbooked and no rule is broken. It shares no code with Berth. */
export function verify(scenario: Scenario, placements: readonly BoundPod[]): void {
  const nodes = new Map(scenario.nodes.map((node, index) => [nodeName(index), node]));
  const groups = new Map(scenario.groups.map((group) => [group.name, group]));
  const add = createCounter();
  for (const { pod, node, volumes = [] } of placements) {
    const [group, shape] = [groups.get(pod.split('-')[0] ?? ''), nodes.get(node)];
    assert(group && shape, `${pod} on ${node} is not part of the work`);
    assert(add(`binds of ${pod}`) === 1, `${pod} is bound twice`);
    assert(add(`pods of ${group.name}`) <= (group.replicas ?? 1), `${group.name} has too many pods`);
    assert(add(`pods on ${node}`) <= PODS_PER_NODE, `${node} is overbooked in pods`);
    for (const resource of ['cpu', 'memory', 'gpu'] as const) {
      assert(add(`${resource} on ${node}`, group[resource]) <= shape[resource], `${node} is overbooked in ${resource}`);
    }
    const local = volumes.filter((volume) => volume.node === node).map(({ sizeGiB }) => sizeGiB);
    assert.deepEqual(local.sort(), (group.claimsGiB ?? []).toSorted(), `${pod} lacks its volumes on ${node}`);
    for (const size of local) assert(add(`disk on ${node}`, size) <= shape.diskGiB, `${node} is overbooked in disk`);
    if (group.apart) assert(add(`${group.name} on ${node}`) === 1, `${group.name} has two pods on ${node}`);
    add(`${group.name} in ${shape.zone}`);
  }
  const zones = [...new Set(scenario.nodes.map(({ zone }) => zone))];
  for (const { name } of scenario.groups.filter(({ apart }) => apart)) {
    const counts = zones.map((zone) => add(`${name} in ${zone}`, 0));
    assert(Math.max(...counts) - Math.min(...counts) <= 1, `${name} is spread unevenly: ${counts}`);
  }
  const asked = countPods(scenario.groups);
  assert(scenario.overfull || placements.length === asked, `only ${placements.length} of ${asked} pods are bound`);
}
