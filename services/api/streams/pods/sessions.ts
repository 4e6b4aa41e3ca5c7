import type {
  AttachRequest,
  ExecRequest,
  PodService,
  PortForwardRequest,
} from '../../../../gen/berth/v1/pod_service_pb.ts';
import { BerthError, invalid } from '../../../../libs/basics/errors/berth-error.ts';
import { isFinal, type PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import { readPods } from '../../../../libs/model/pods/read-pods.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import type { Handlers } from '../../../../libs/transport/rpc/server.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { describeLocated, locate } from '../../resources/lookup.ts';
import { splitFirst } from '../split-first.ts';
import type { AgentTask, StreamBroker, StreamInput, StreamOutput, StreamTarget } from '../stream-broker.ts';
import { stdoutOf } from '../stream-broker.ts';
import { checkCommand, checkTerminal } from './request-checks.ts';
import { checkHasStarted, checkPlaced, checkRunning, chooseContainer } from './state-checks.ts';

type Request = ExecRequest | AttachRequest | PortForwardRequest;
type StartOf<Of extends Request> = Extract<Of['event'], { case: 'start' }>['value'];

export function taskFor(pod: PodRecord, container: string, work: AgentTask['work']): StreamTarget {
  const { namespace, name, uid } = pod.metadata;
  return { node: pod.node, task: { namespace, name, uid, container, work } };
}

/** Splits a stream into the message that opens it and the input that follows. */
async function splitStart<Of extends Request>(
  requests: AsyncIterable<Of>,
): Promise<{ start: StartOf<Of>; input: AsyncIterable<StreamInput> }> {
  const [first, rest] = await splitFirst<Request>(requests);
  if (first?.event.case !== 'start') return invalid('the first message must be "start"');
  async function* input(): AsyncIterable<StreamInput> {
    for await (const { event } of rest) {
      if (event.case === 'start' || event.case === undefined) invalid('after "start", each message must hold input');
      if (event.case === 'resize') checkTerminal(event.value);
      yield event.case === 'data' ? { case: 'stdin', value: event.value } : event;
    }
  }
  return { start: first.event.value, input: input() };
}

async function* asEvents(
  outputs: AsyncIterable<StreamOutput>,
): AsyncIterable<{ event: Exclude<StreamOutput, { case: 'endOfOutput' }> }> {
  for await (const event of outputs) if (event.case !== 'endOfOutput') yield { event };
}

/** The PodService calls that connect a client to one pod. */
export function sessionHandlers(
  store: Store,
  broker: StreamBroker,
): Pick<Handlers<typeof PodService>, 'logs' | 'exec' | 'attach' | 'portForward'> {
  async function findPlacedPod(name: { namespace: string; name: string }): Promise<PodRecord> {
    if (name.name === '') invalid('no pod was named');
    const located = locate(kinds.Pod, name);
    const pod = (await readPods(store, [located.key])).get(located.key);
    if (pod === undefined) throw new BerthError('NotFound', `${describeLocated(located)} not found`);
    checkPlaced(pod, pod.node === '' ? undefined : await store.getObject(kinds.Node, pod.node));
    return pod;
  }

  return {
    async *logs(request, { signal }) {
      const pod = await findPlacedPod(request);
      const { name } = chooseContainer(pod, request.container);
      checkHasStarted(pod, name);
      yield* stdoutOf(broker.open({ ...taskFor(pod, name, { case: 'logs', value: request }), signal }));
    },

    async *exec(requests, { signal }) {
      const { start, input } = await splitStart(requests);
      checkCommand(start.command);
      checkTerminal(start.terminal);
      const pod = await findPlacedPod(start);
      const { name } = chooseContainer(pod, start.container);
      checkRunning(pod, name);
      yield* asEvents(broker.open({ ...taskFor(pod, name, { case: 'exec', value: start }), input, signal }));
    },

    async *attach(requests, { signal }) {
      const { start, input } = await splitStart(requests);
      checkTerminal(start.terminal);
      const pod = await findPlacedPod(start);
      const { name, stdin, tty } = chooseContainer(pod, start.container);
      const lacking = (start.stdin && !stdin && 'stdin') || (start.terminal && !tty && 'tty');
      if (lacking) throw new BerthError('FailedPrecondition', `container ${name} does not have "${lacking}: true"`);
      checkRunning(pod, name);
      yield* asEvents(broker.open({ ...taskFor(pod, name, { case: 'attach', value: start }), input, signal }));
    },

    async *portForward(requests, { signal }) {
      const { start, input } = await splitStart(requests);
      if (start.port === '') invalid('no port was named');
      const pod = await findPlacedPod(start);
      // The host port of a pod that has ended may belong to another pod by now.
      if (isFinal(pod.status)) throw new BerthError('FailedPrecondition', `pod ${start.name} has ended`);
      const target = taskFor(pod, '', { case: 'forwardPort', value: start.port });
      for await (const event of broker.open({ ...target, input, signal })) {
        if (event.case === 'started') yield { event };
        else if (event.case === 'stdout') yield { event: { case: 'data', value: event.value } };
        else if (event.case === 'endOfOutput') yield { event: { case: 'endOfData', value: true } };
      }
    },
  };
}
