import { randomUUID } from 'node:crypto';
import type { MessageInitShape } from '@bufbuild/protobuf';
import {
  type AnswerRequest,
  type AnswerResponseSchema,
  DialRequestSchema,
  type PodTaskSchema,
} from '../../../gen/berth/internal/v1/pod_access_pb.ts';
import type { TerminalSize } from '../../../gen/berth/v1/pod_service_pb.ts';
import { createPipe, type Pipe } from '../../../libs/basics/async/pipe.ts';
import { createScope, sleep } from '../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../libs/basics/async/wakeup.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { codeOfFailure } from '../../../libs/basics/errors/failure.ts';
import type { Bus } from '../../../libs/transport/bus/bus.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';
import { splitFirst } from './split-first.ts';

const DIAL_REQUEST_PERIOD_MS = 250;
/** Together, these bound the input that an agent holds for a command that is not reading. */
const INPUT_PIECE_BYTES = 64 * 1024;
const INPUT_WINDOW_PIECES = 16;

type ToAgent = MessageInitShape<typeof AnswerResponseSchema>;
export type AgentTask = MessageInitShape<typeof PodTaskSchema>;
export type StreamInput = { case: 'stdin'; value: Uint8Array } | { case: 'resize'; value: TerminalSize };
export type StreamOutput = Extract<
  AnswerRequest['event'],
  { case: 'started' | 'stdout' | 'stderr' | 'endOfOutput' | 'exitCode' }
>;

export interface StreamTarget {
  /** The node that runs the task. A call from any other node is refused. */
  readonly node: string;
  readonly task: AgentTask;
}

interface StreamRequest extends StreamTarget {
  readonly input?: AsyncIterable<StreamInput>;
  readonly signal: AbortSignal;
}

/**
 * Connects a client's stream to an agent. Agents accept no connections from api, so the broker asks the node over the
 * bus to dial this replica, and then relays between the two calls.
 */
export interface StreamBroker {
  /** Yields the task's output, ending with its exit code. A slow reader slows the agent. */
  open(request: StreamRequest): AsyncIterable<StreamOutput>;
  /** Handles the agent's call, whose first message names the session that it was asked to dial for. */
  acceptAgent(node: string, messages: AsyncIterable<AnswerRequest>): AsyncIterable<ToAgent>;
}

export interface StreamBrokerOptions {
  readonly bus: Bus;
  /** Where agents reach this replica. */
  address(): string;
  readonly answerTimeoutMs: number;
  readonly sessionsMax: number;
}

interface Session extends StreamRequest {
  readonly output: Pipe<StreamOutput>;
}

/** A task's standard output, as the messages of a call that streams only data. */
export async function* stdoutOf(outputs: AsyncIterable<StreamOutput>): AsyncIterable<{ data: Uint8Array }> {
  for await (const output of outputs) if (output.case === 'stdout') yield { data: output.value };
}

async function* inPieces(input: AsyncIterable<StreamInput>): AsyncIterable<StreamInput> {
  for await (const event of input) {
    if (event.case === 'resize') yield event;
    else {
      for (let from = 0; from < event.value.length; from += INPUT_PIECE_BYTES) {
        yield { case: 'stdin', value: event.value.subarray(from, from + INPUT_PIECE_BYTES) };
      }
    }
  }
}

function relay(session: Session, messages: AsyncIterable<AnswerRequest>): AsyncIterable<ToAgent> {
  const { node, task, input, output, signal } = session;
  const toAgent = createPipe<ToAgent>(signal);
  const acknowledged = createWakeup();
  let unacknowledged = 0;

  async function relayInput(): Promise<void> {
    await toAgent.send({ event: { case: 'task', value: task } });
    for await (const event of input ? inPieces(input) : []) {
      while (unacknowledged >= INPUT_WINDOW_PIECES && !signal.aborted) await acknowledged.wait(signal);
      unacknowledged++;
      await toAgent.send({ event });
    }
    await toAgent.send({ event: { case: 'endOfInput', value: true } });
  }

  async function relayOutput(): Promise<void> {
    for await (const { event } of messages) {
      if (event.case === 'inputTaken') {
        unacknowledged--;
        acknowledged.notify();
      } else if (event.case === 'failure') {
        return output.end(new BerthError(codeOfFailure(event.value), event.value.message));
      } else if (event.case !== 'sessionId' && event.case !== undefined) await output.send(event);
      if (event.case === 'exitCode') return output.end();
    }
  }

  const lost = (): void => output.end(new BerthError('Unavailable', `the connection to node ${node} was lost`));
  relayInput().catch(output.end);
  relayOutput().then(lost, lost);
  return toAgent;
}

export function createStreamBroker({ bus, address, answerTimeoutMs, sessionsMax }: StreamBrokerOptions): StreamBroker {
  const awaitingAgent = new Map<string, Session>();
  let openCount = 0;

  /** Repeats the request, since the bus may lose it. A repeat is harmless: only one call gets the session. */
  async function requestDial(sessionId: string, { node, output, signal }: Session): Promise<void> {
    const data = toBinary(DialRequestSchema, { sessionId, apiAddress: address() });
    const giveUpAtMs = performance.now() + answerTimeoutMs;
    while (awaitingAgent.has(sessionId) && performance.now() < giveUpAtMs) {
      bus.publish(subjects.node(node, 'access'), data);
      await sleep(DIAL_REQUEST_PERIOD_MS, signal);
      if (signal.aborted) break;
    }
    if (!awaitingAgent.delete(sessionId)) return;
    const silence = `node ${node} did not answer within ${answerTimeoutMs / 1_000} s`;
    output.end(new BerthError('Unavailable', `${silence}; is its agent running, and can it reach the API?`));
  }

  return {
    async *open(request) {
      if (openCount >= sessionsMax) {
        throw new BerthError('ResourceExhausted', `the API has ${sessionsMax} sessions open, which is its limit`);
      }
      const scope = createScope(request.signal);
      const session = { ...request, signal: scope.signal, output: createPipe<StreamOutput>(scope.signal) };
      const sessionId = randomUUID();
      openCount++;
      awaitingAgent.set(sessionId, session);
      try {
        requestDial(sessionId, session).catch(session.output.end);
        yield* session.output;
      } finally {
        openCount--;
        awaitingAgent.delete(sessionId);
        scope.abort();
      }
    },

    async *acceptAgent(node, messages) {
      const [first, rest] = await splitFirst(messages);
      const sessionId = first?.event.case === 'sessionId' ? first.event.value : '';
      const session = awaitingAgent.get(sessionId);
      if (session?.node !== node) throw new BerthError('NotFound', `no such session is waiting for node ${node}`);
      awaitingAgent.delete(sessionId);
      yield* relay(session, rest);
    },
  };
}
