// Checks that a pod's stored state allows a stream to it, so that a client gets a reason instead of a timeout.
import type { Node } from '../../../../gen/berth/v1/cluster_pb.ts';
import type { Container, ContainerStatus } from '../../../../gen/berth/v1/container_pb.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { containerNamed } from '../../../../libs/model/pods/default-container.ts';
import { annotationsOf, isFinal, type PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import { findCondition } from '../../../../libs/model/resources/metadata.ts';
import { isSimulated } from '../../../../libs/model/resources/simulated.ts';

function because(...causes: (string | undefined)[]): string {
  return causes.map((cause) => (cause ? `: ${cause}` : '')).join('');
}

export function chooseContainer(pod: PodRecord, asked: string): Container {
  return containerNamed({ name: pod.metadata.name, annotations: annotationsOf(pod), spec: pod.spec }, asked);
}

/** Throws the reason unless the pod is bound to a real node that is still in the cluster. */
export function checkPlaced(pod: PodRecord, node: Node | undefined): void {
  const subject = `pod ${pod.metadata.name}`;
  if (pod.node === '') {
    const reason = findCondition(pod.status?.conditions, 'PodScheduled')?.message;
    const state = isFinal(pod.status) ? 'over, and never had a node' : 'pending, and has no node';
    refuse(`${subject} is ${state}${because(reason)}`);
  }
  if (node === undefined) refuse(`${subject} is on node ${pod.node}, which is not in the cluster`);
  if (isSimulated(node.metadata?.labels)) refuse(`${subject} is on ${pod.node}, a simulated node that runs nothing`);
}

function statusOf({ status }: PodRecord, container: string): ContainerStatus | undefined {
  const all = [...(status?.containerStatuses ?? []), ...(status?.initContainerStatuses ?? [])];
  return all.find(({ name }) => name === container);
}

/** The stored reason why a container is not running, as a suffix for an error message. */
function whyNotRunning(pod: PodRecord, container: string): string {
  const { waiting, terminated } = statusOf(pod, container)?.state ?? {};
  if (terminated) return because(`it exited with code ${terminated.exitCode ?? 0}`);
  return waiting ? because(waiting.reason, waiting.message) : because(pod.status?.reason, pod.status?.message);
}

/** Uses the stored status, so the check works while the node is silent. */
export function checkRunning(pod: PodRecord, container: string): void {
  if (statusOf(pod, container)?.state?.running && !isFinal(pod.status)) return;
  refuse(`container ${container} of pod ${pod.metadata.name} is not running${whyNotRunning(pod, container)}`);
}

/** Refuses only a container that is known never to have run. Otherwise the status may lag, so the node decides. */
export function checkHasStarted(pod: PodRecord, container: string): void {
  const status = statusOf(pod, container);
  const neverRan = status?.state?.waiting?.message && status.lastState?.terminated === undefined;
  if (neverRan || (status === undefined && isFinal(pod.status))) {
    refuse(`container ${container} of pod ${pod.metadata.name} has not started${whyNotRunning(pod, container)}`);
  }
}
