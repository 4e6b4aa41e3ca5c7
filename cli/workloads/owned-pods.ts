import type { Pod } from '../../gen/berth/v1/pod_pb.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { kinds, unwrap } from '../../libs/model/resources/kinds.ts';
import { controllerOf, metaOf } from '../../libs/model/resources/metadata.ts';
import { podSelectorOf, type Workload } from '../../libs/model/workloads/workload.ts';

/** A workload's pods, a page at a time, so that a caller can stop early. */
export async function* ownedPods(client: BerthClient, workload: Workload, signal?: AbortSignal): AsyncGenerator<Pod[]> {
  const { namespace, uid } = metaOf(workload);
  const labelSelector = podSelectorOf(workload);
  let pageToken = '';
  do {
    const page = await client.resources.list({ kind: kinds.Pod.name, namespace, labelSelector, pageToken }, { signal });
    const pods = page.resources.map((resource) => unwrap(resource) as Pod);
    yield pods.filter((pod) => controllerOf(metaOf(pod))?.uid === uid);
    pageToken = page.nextPageToken;
  } while (pageToken !== '');
}
