import type { Container } from '../../../../gen/berth/v1/container_pb.ts';
import type { PodSpec } from '../../../../gen/berth/v1/pod_pb.ts';
import type { NodeCheck } from '../check.ts';
import type { PlacementNode } from '../node.ts';

function newFieldOfContainer({ ports }: Container): string | undefined {
  if (ports.some(({ hostIp }) => hostIp !== '')) return 'hostIP';
  return undefined;
}

/** A field of the pod that Berth 0.1 refused. Its agents do not know it, and would run the pod without. */
export function newFieldOf(spec: PodSpec): string | undefined {
  if (spec.hostAliases.length > 0) return 'hostAliases';
  return [...spec.initContainers, ...spec.containers].map(newFieldOfContainer).find(Boolean);
}

export function agentVersionChecks(spec: PodSpec): NodeCheck<PlacementNode>[] {
  const field = newFieldOf(spec);
  if (field === undefined) return [];
  return [
    {
      reason: 'runtime',
      summary: `with an agent that is too old for ${field}`,
      admits: ({ agentVersion }) => !agentVersion?.startsWith('0.1.'),
      explain: ({ name, agentVersion }) => ({
        detail: `has an agent of Berth ${agentVersion}, which would ignore ${field}`,
        remedy: `upgrade the agent on ${name}`,
      }),
    },
  ];
}
