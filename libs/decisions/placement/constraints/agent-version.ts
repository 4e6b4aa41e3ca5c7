import type { Container } from '../../../../gen/berth/v1/container_pb.ts';
import type { PodSpec } from '../../../../gen/berth/v1/pod_pb.ts';
import type { NodeCheck } from '../check.ts';
import type { PlacementNode } from '../node.ts';

function namesHost({ startupProbe, readinessProbe, livenessProbe, lifecycle }: Container): boolean {
  const probes = [startupProbe, readinessProbe, livenessProbe];
  const hooks = [lifecycle?.postStart, lifecycle?.preStop];
  return (
    probes.some((probe) => probe?.httpGet?.host || probe?.tcpSocket?.host) || hooks.some((hook) => hook?.httpGet?.host)
  );
}

function newFieldOfContainer(container: Container): string | undefined {
  const { ports, volumeMounts, lifecycle } = container;
  if (ports.some(({ hostIp }) => hostIp)) return 'hostIP';
  if (volumeMounts.some(({ subPathExpr }) => subPathExpr)) return 'subPathExpr';
  if (volumeMounts.some(({ mountPropagation }) => mountPropagation)) return 'mountPropagation';
  // 0.1 accepted SIGTERM, and dropped it.
  if (lifecycle?.stopSignal && lifecycle.stopSignal !== 'SIGTERM') return 'stopSignal';
  return namesHost(container) ? 'the host of a probe or hook' : undefined;
}

/** A field of the pod that Berth 0.1 refused. Its agents do not know it, and would run the pod without. */
export function newFieldOf(spec: PodSpec): string | undefined {
  if (spec.hostAliases.length > 0) return 'hostAliases';
  if (spec.hostPid) return 'hostPID';
  if (spec.hostIpc) return 'hostIPC';
  if (spec.shareProcessNamespace) return 'shareProcessNamespace';
  if (spec.readinessGates.length > 0) return 'readinessGates';
  if (spec.securityContext?.sysctls.length) return 'sysctls';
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
