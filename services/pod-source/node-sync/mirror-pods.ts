import { create } from '@bufbuild/protobuf';
import { StoredPodSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import type { Pod } from '../../../gen/berth/v1/pod_pb.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import { admit } from '../../../libs/decisions/kinds/admit.ts';
import { putBinding, putPod, removePod } from '../../../libs/model/pods/pod-operations.ts';
import { isMirror, MIRROR_ANNOTATION, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { keyOf, metaOf, newMetadata, timestamp } from '../../../libs/model/resources/metadata.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { PodSourceContext } from '../context.ts';

function createMirror(pod: Pod, node: string): Transaction {
  const { name, namespace, uid, labels, annotations } = metaOf(pod);
  const marked = { ...annotations, [MIRROR_ANNOTATION]: uid };
  const metadata = { ...newMetadata({ name, namespace, labels, annotations: marked }), uid };
  return [putPod(create(StoredPodSchema, { metadata, spec: pod.spec }), 0n), putBinding(metadata, node, timestamp())];
}

/** A static pod's name must end in its node's name, and the pod must pass admission like any other. */
function isAcceptable(pod: Pod, node: string, log: Logger): boolean {
  const { name, uid } = metaOf(pod);
  const problems = admit(pod, undefined).problems.filter((problem) => !problem.warning);
  if (problems.length === 0 && uid !== '' && name.endsWith(`-${node}`)) return true;
  log.warn({ node, pod: name, problems }, 'static pod not mirrored');
  return false;
}

/** The scheduler charges capacity by uid, so a pod with another pod's uid would free that pod's capacity. */
function withOwnUids(added: [key: string, pod: Pod][], node: string, { pods, term }: PodSourceContext): typeof added {
  if (added.length === 0) return [];
  const taken = new Set(Array.from(pods.pods.values(), ({ metadata }) => metadata.uid));
  return added.filter(([key, pod]) => {
    const { uid } = metaOf(pod);
    const isTaken = taken.has(uid);
    taken.add(uid);
    if (isTaken) term.log.warn({ node, pod: key }, "static pod not mirrored: it has another pod's uid");
    return !isTaken;
  });
}

/** Makes the node's mirror pods match its static pods, so that users see them and their capacity is charged. */
export async function syncMirrorPods(node: string, staticPods: Pod[], context: PodSourceContext): Promise<void> {
  const { pods, writer, term } = context;
  const acceptable = staticPods.filter((pod) => isAcceptable(pod, node, term.log));
  const wanted = new Map(acceptable.map((pod) => [keyOf(metaOf(pod)), pod]));
  const isOutdated = (pod: PodRecord | undefined): pod is PodRecord =>
    pod?.node === node && isMirror(pod) && pod.metadata.uid !== wanted.get(pod.key)?.metadata?.uid;
  await writer.updatePods(pods.onNode(node).keys(), (pod) => ({ writes: isOutdated(pod) ? removePod(pod) : [] }));
  const missing = [...wanted].filter(([key]) => !pods.pods.has(key));
  const mirrored = new Map(withOwnUids(missing, node, context));
  await writer.updatePods(mirrored.keys(), (existing, key) => {
    const pod = mirrored.get(key);
    return { writes: pod && existing === undefined ? createMirror(pod, node) : [] };
  });
}
