import type { Command } from 'commander';
import type { Container } from '../../gen/berth/v1/container_pb.ts';
import type { Service } from '../../gen/berth/v1/network_pb.ts';
import type { Pod } from '../../gen/berth/v1/pod_pb.ts';
import { BerthError, refuse } from '../../libs/basics/errors/berth-error.ts';
import { printable, quote } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { containerNamed } from '../../libs/model/pods/default-container.ts';
import { isPodReady } from '../../libs/model/pods/pod-state.ts';
import { type AnyObject, type Kind, kindOf, kinds } from '../../libs/model/resources/kinds.ts';
import { controllerOf, metaOf } from '../../libs/model/resources/metadata.ts';
import { isWorkload, podSelectorOf, rollingKinds, type Workload } from '../../libs/model/workloads/workload.ts';
import { fetchObject, parseTargets, referenceOf } from '../objects/targets.ts';

const WITH_PODS: readonly Kind[] = [kinds.Pod, ...rollingKinds, kinds.Job, kinds.Service];

export interface PodTarget {
  readonly kind: Kind;
  readonly name: string;
}

export interface ContainerChoice {
  readonly namespace: string;
  readonly container?: string;
}

export function addContainerOption(command: Command): Command {
  return command.option('-c, --container <name>', "the container; by default the pod's first");
}

/** Reads "POD" or "KIND/NAME". */
export function parsePodTarget(word: string, command: Command): PodTarget {
  const [target, another] = parseTargets(word.includes('/') ? [word] : ['pod', word], command);
  if (target?.name !== undefined && !another && WITH_PODS.includes(target.kind)) {
    return { kind: target.kind, name: target.name };
  }
  return command.error(`error: ${quote(word)} is not a pod, deployment, statefulset, daemonset, job or service`);
}

export function fetchTarget(client: BerthClient, { kind, name }: PodTarget, namespace: string): Promise<AnyObject> {
  return fetchObject(client, kind, { name, namespace });
}

export function selectorOf(service: Service): string {
  const pairs = Object.entries(service.spec?.selector ?? {});
  if (pairs.length === 0) refuse(`${referenceOf(service)} has no selector`);
  return pairs.map(([key, value]) => `${key}=${value}`).join(',');
}

export async function listOwnedPods(client: BerthClient, workload: Workload): Promise<Pod[]> {
  const { namespace, uid } = metaOf(workload);
  const selected = await client.list(kinds.Pod, { namespace, labelSelector: podSelectorOf(workload) });
  return selected.filter((pod) => controllerOf(metaOf(pod))?.uid === uid);
}

/** The pod itself, or the pods of a workload or Service. Throws NotFound if there are none. */
export async function podsOf(client: BerthClient, object: AnyObject): Promise<[Pod, ...Pod[]]> {
  if (kindOf(object) === kinds.Pod) return [object as Pod];
  const { namespace } = metaOf(object);
  const [first, ...rest] = isWorkload(object)
    ? await listOwnedPods(client, object)
    : await client.list(kinds.Pod, { namespace, labelSelector: selectorOf(object as Service) });
  if (first === undefined) throw new BerthError('NotFound', `${referenceOf(object)} has no pods`);
  return [first, ...rest];
}

/** Ranks by: not being deleted, ready, phase (running, ended, pending), and then newest. */
export function preferredPod(pods: readonly [Pod, ...Pod[]]): Pod {
  const rank = (pod: Pod): string => {
    const phase = ['Failed', 'Succeeded', 'Running'].indexOf(pod.status?.phase ?? '') + 1;
    const { deletionTimestamp, creationTimestamp } = metaOf(pod);
    return [Number(deletionTimestamp === ''), Number(isPodReady(pod)), phase, creationTimestamp].join();
  };
  return pods.reduce((best, pod) => (rank(pod) > rank(best) ? pod : best));
}

/** Picks one pod of the object, and names it on standard error if there were several. */
export async function choosePod(client: BerthClient, object: AnyObject): Promise<Pod> {
  const pods = await podsOf(client, object);
  const pod = preferredPod(pods);
  if (pods.length > 1) console.error(`Found ${pods.length} pods, using ${referenceOf(pod)}`);
  return pod;
}

export function containerOf(pod: Pod, asked = ''): Container {
  return containerNamed({ name: metaOf(pod).name, annotations: metaOf(pod).annotations, spec: pod.spec }, asked);
}

/** As `containerOf`, and names the container on standard error if there were several. */
export function chooseContainer(pod: Pod, asked: string | undefined): Container {
  const chosen = containerOf(pod, asked);
  const names = pod.spec?.containers.map(({ name }) => name) ?? [];
  if (!asked && names.length > 1)
    console.error(printable(`Using container ${chosen.name}, out of: ${names.join(', ')}`));
  return chosen;
}

/** The pod and container that `exec` and `attach` connect to. */
export async function choosePodAndContainer(
  client: BerthClient,
  target: PodTarget,
  { namespace, container }: ContainerChoice,
): Promise<{ namespace: string; name: string; container: string }> {
  const pod = await choosePod(client, await fetchTarget(client, target, namespace));
  return { namespace, name: metaOf(pod).name, container: chooseContainer(pod, container).name };
}
