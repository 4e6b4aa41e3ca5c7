// What `berth network enable` waits for, and how it judges the nodes' answers.

import type { Node } from '../../gen/berth/v1/cluster_pb.ts';
import type { Network } from '../../gen/berth/v1/pod_network_pb.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { canHaveNetwork, isMachine } from '../../libs/model/network/node-network.ts';
import { subnetsOf } from '../../libs/model/network/ranges.ts';
import {
  GIVE_ROUTABLE_ADDRESS,
  isNodeReady,
  OPEN_OVERLAY_PORTS,
  problemsOf,
  readyMembersOf,
  transportOf,
  unreachablePairs,
  unroutableMachines,
} from '../../libs/model/network/transports.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { counted, someOf } from '../../libs/transport/service/doctor-findings.ts';
import { follow } from '../objects/follow.ts';

const LINES_MAX = 20;

const namesOf = (nodes: readonly Node[]): string => someOf(nodes.map((node) => metaOf(node).name));

function firstOf(lines: readonly string[]): string[] {
  const rest = lines.length - LINES_MAX;
  return [...lines.slice(0, LINES_MAX), ...(rest > 0 ? [`and ${rest} more`] : [])];
}

/** The machines as they are once they pass the test, or as they last were when `signal` aborts. */
export async function awaitMachines(
  client: BerthClient,
  signal: AbortSignal,
  test: (machines: Node[]) => boolean,
): Promise<Node[]> {
  let machines: Map<string, Node> | undefined;
  for await (const changes of follow(client, kinds.Node, { signal })) {
    machines ??= new Map();
    for (const { object, removed } of changes) {
      if (!removed && isMachine(object)) machines.set(metaOf(object).name, object);
      else machines.delete(metaOf(object).name);
    }
    if (test([...machines.values()])) break;
  }
  // With no answer yet, an empty list would pass every check.
  return machines ? [...machines.values()] : (await client.list(kinds.Node)).filter(isMachine);
}

function withoutSubnets(machines: readonly Node[], network: Network): Node[] {
  return machines.filter((node) => canHaveNetwork(node) && transportOf(node, network).via === 'host ports');
}

/** The failures that are plain before any node has tried its peers. */
function evidentFailures(machines: readonly Node[], network: Network): string[] {
  const { spec } = network;
  const [needed, count] = [machines.filter(canHaveNetwork).length, spec ? subnetsOf(spec).count : 0];
  if (needed > count) {
    return [`${spec?.podRange} has ${counted(count, 'subnet')}, for ${needed} nodes; give a larger --pod-range`];
  }
  const unroutable = unroutableMachines(machines, network);
  return unroutable.length > 0 ? [...firstOf(unroutable), GIVE_ROUTABLE_ADDRESS] : [];
}

/** Also true if they never will. */
export function haveSubnets(machines: readonly Node[], network: Network): boolean {
  return withoutSubnets(machines, network).length === 0 || evidentFailures(machines, network).length > 0;
}

const hasChecked = (node: Node, network: Network): boolean =>
  node.status?.network?.checkedGeneration === metaOf(network).generation;

/** Also true if their answers no longer matter. */
export function haveChecked(machines: readonly Node[], network: Network): boolean {
  if (evidentFailures(machines, network).length > 0) return true;
  return machines.every((node) => !canHaveNetwork(node) || !isNodeReady(node) || hasChecked(node, network));
}

/** Why the pod network must not be enabled, a line for each cause. */
export function failuresOf(machines: readonly Node[], network: Network): string[] {
  const evident = evidentFailures(machines, network);
  if (evident.length > 0) return evident;
  const unassigned = withoutSubnets(machines, network);
  if (unassigned.length > 0) return [`${namesOf(unassigned)} got no subnet in time; see "berth doctor"`];
  const members = readyMembersOf(machines, network);
  const late = members.filter((node) => !hasChecked(node, network));
  const pairs = unreachablePairs(members);
  return [
    ...(late.length > 0 ? [`${namesOf(late)} did not finish the check in time; see the agents' logs`] : []),
    ...firstOf(problemsOf(members)),
    ...firstOf(pairs),
    ...(pairs.length > 0 ? [`${OPEN_OVERLAY_PORTS}, and try again`] : []),
  ];
}

/** The machines that took no part in the check, a line for each. */
export function leftOut(machines: readonly Node[], network: Network): string[] {
  return firstOf(
    machines.flatMap((node) => {
      const { via, why } = transportOf(node, network);
      if (via === 'host ports') return `${metaOf(node).name} stays on host ports: ${why}`;
      return isNodeReady(node) ? [] : `${metaOf(node).name} is silent, so it was not checked`;
    }),
  );
}
