import type { MessageInitShape } from '@bufbuild/protobuf';
import type { SendRequest, SendResponseSchema } from '../../../../gen/berth/v1/pod_service_pb.ts';
import { inParallel } from '../../../../libs/basics/async/in-parallel.ts';
import { createPipe } from '../../../../libs/basics/async/pipe.ts';
import { createScope, sleep } from '../../../../libs/basics/async/wait.ts';
import { BerthError, invalid, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { quote } from '../../../../libs/basics/text/wording.ts';
import type { PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import { DEFAULT_NAMESPACE, kinds, requireKind } from '../../../../libs/model/resources/kinds.ts';
import { controllerOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import { matchesSelector, parseSelector } from '../../../../libs/model/resources/selectors.ts';
import { rollingKinds } from '../../../../libs/model/workloads/workload.ts';
import type { Api } from '../../context.ts';
import { requireObject } from '../find.ts';
import type { AgentTask, StreamBroker } from '../stream-broker.ts';
import { checkCommand, checkFile, signalNamed } from './request-checks.ts';
import { taskFor } from './sessions.ts';
import { checkPlaced, checkRunning, chooseContainer } from './state-checks.ts';

const DEFAULT_TIMEOUT_MS = 60_000;
const DEFAULT_PARALLELISM = 32;
const PARALLELISM_MAX = 128;
const OUTPUT_MAX_BYTES = 64 * 1024;

type SendResult = MessageInitShape<typeof SendResponseSchema>;

function workOf({ payload }: SendRequest): AgentTask['work'] {
  switch (payload.case) {
    case 'signal':
      return { case: 'signal', value: signalNamed(payload.value) };
    case 'file':
      checkFile(payload.value);
      return payload;
    case 'command':
      checkCommand(payload.value.command);
      return { case: 'exec', value: { command: payload.value.command } };
    default:
      return invalid('give a signal, a file or a command');
  }
}

async function ownerUidOf({ store }: Api, { workload }: SendRequest, namespace: string): Promise<string | undefined> {
  if (workload === undefined) return undefined;
  const kind = requireKind(workload.kind);
  if (kind !== kinds.Job && !rollingKinds.includes(kind)) invalid(`a ${kind.name} has no pods of its own`);
  if (workload.namespace !== '' && workload.namespace !== namespace) invalid('the workload is in another namespace');
  return metaOf(await requireObject(store, kind, { namespace, name: workload.name })).uid;
}

async function recipientsOf(api: Api, request: SendRequest): Promise<PodRecord[]> {
  const names = new Set(request.pods);
  if (!request.workload && request.labelSelector.trim() === '' && names.size === 0) {
    invalid('say which pods: a workload, a selector or their names');
  }
  const namespace = request.namespace || request.workload?.namespace || DEFAULT_NAMESPACE;
  const selector = parseSelector(request.labelSelector);
  const ownerUid = await ownerUidOf(api, request, namespace);
  const pods = (await api.caches.podsUnder(`${namespace}/`)).filter(
    ({ metadata, labels }) =>
      (names.size === 0 || names.has(metadata.name)) &&
      (ownerUid === undefined || controllerOf(metadata)?.uid === ownerUid) &&
      matchesSelector(selector, labels),
  );
  for (const { metadata } of pods) names.delete(metadata.name);
  const [unmatched] = names;
  if (unmatched !== undefined) {
    const among = request.workload || request.labelSelector ? 'among those selected' : `in namespace ${namespace}`;
    throw new BerthError('NotFound', `there is no pod ${quote(unmatched)} ${among}; nothing was sent`);
  }
  if (pods.length === 0) throw new BerthError('NotFound', `no pods match in namespace ${namespace}`);
  return pods;
}

/** Keeps the first OUTPUT_MAX_BYTES of a stream, and discards the rest. */
function createCappedBuffer(): { add(data: Uint8Array): void; bytes(): Uint8Array; isTruncated(): boolean } {
  const pieces: Uint8Array[] = [];
  let seen = 0;
  return {
    add(data) {
      if (seen < OUTPUT_MAX_BYTES) pieces.push(data.subarray(0, OUTPUT_MAX_BYTES - seen));
      seen += data.length;
    },
    bytes: () => Buffer.concat(pieces),
    isTruncated: () => seen > OUTPUT_MAX_BYTES,
  };
}

/** `berth send`: yields each pod's result as it finishes. One pod's failure does not stop the others. */
export async function* send(
  api: Api,
  broker: StreamBroker,
  request: SendRequest,
  signal: AbortSignal,
): AsyncIterable<SendResult> {
  const work = workOf(request);
  if (request.parallelism > PARALLELISM_MAX) invalid(`at most ${PARALLELISM_MAX} pods can be sent to at once`);
  const timeoutMs = request.timeoutMs || DEFAULT_TIMEOUT_MS;
  const pods = await recipientsOf(api, request);
  const nodes = await api.caches.informer(kinds.Node);

  async function deliver(pod: PodRecord, container: string): Promise<SendResult> {
    const scope = createScope(signal);
    const buffers = { stdout: createCappedBuffer(), stderr: createCappedBuffer() };
    let exitCode: number | undefined;
    let error = `timed out after ${timeoutMs / 1_000} s`;
    void sleep(timeoutMs, scope.signal).then(() => scope.abort());
    try {
      for await (const output of broker.open({ ...taskFor(pod, container, work), signal: scope.signal })) {
        if (output.case === 'stdout' || output.case === 'stderr') buffers[output.case].add(output.value);
        if (output.case !== 'exitCode') continue;
        error = output.value === 0 ? '' : `exit code ${output.value}`;
        if (work?.case === 'exec') exitCode = output.value;
      }
    } catch (failure) {
      error = messageOf(failure);
    } finally {
      scope.abort();
    }
    const truncated = buffers.stdout.isTruncated() || buffers.stderr.isTruncated();
    const output = { stdout: buffers.stdout.bytes(), stderr: buffers.stderr.bytes(), truncated };
    return { pod: pod.metadata.name, node: pod.node, error, exitCode, ...output };
  }

  const reachable: { pod: PodRecord; container: string }[] = [];
  for (const pod of pods) {
    try {
      checkPlaced(pod, nodes.items.get(pod.node));
      const { name } = chooseContainer(pod, request.container);
      checkRunning(pod, name);
      reachable.push({ pod, container: name });
    } catch (refusal) {
      yield { pod: pod.metadata.name, node: pod.node, error: messageOf(refusal) };
    }
  }
  const results = createPipe<SendResult>(signal);
  inParallel(reachable, { limit: request.parallelism || DEFAULT_PARALLELISM, signal }, async ({ pod, container }) =>
    results.send(await deliver(pod, container)),
  ).then(() => results.end(), results.end);
  yield* results;
}
