import { join } from 'node:path';
import { isReady } from '../../libs/model/pods/pod-record.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import type { Cluster } from './cluster.ts';
import { projectRoot } from './programs.ts';

export const SHOP = join(projectRoot, 'examples', 'shop.yaml');

/** The process id of each pod that is ready, by the pod's name. */
export async function readyPids(
  { client }: Pick<Cluster, 'client'>,
  labelSelector = '',
): Promise<Record<string, number>> {
  const pods = (await client.list(kinds.Pod, { labelSelector })).filter((pod) => isReady(pod.status));
  return Object.fromEntries(pods.map((pod) => [pod.metadata?.name, pod.status?.containerStatuses[0]?.pid]));
}
