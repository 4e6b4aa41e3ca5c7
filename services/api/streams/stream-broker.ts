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
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { codeOfFailure } from '../../../libs/basics/errors/failure.ts';
import type { Bus } from '../../../libs/transport/bus/bus.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';
import { encode } from '../../../libs/transport/rpc/wire.ts';
import { splitFirst } from './split-first.ts';

const RING_PERIOD_MS = 250;
/** Together, these bound the input that an agent holds for a command that is not reading. */
const INPUT_PIECE_BYTES = 64 * 1024;
const INPUT_PIECES_AHEAD = 16;

type ToAgent = MessageInitShape<typeof AnswerResponseSchema>;
export type Task = MessageInitShape<typeof PodTaskSchema>;
export type Input = { case: 'stdin'; value: Uint8Array } | { case: 'resize'; value: TerminalSize };
export type Output = Extract<
  AnswerRequest['event'],
  { case: 'started' | 'stdout' | 'stderr' | 'endOfOutput' | 'exitCode' }
>;

export interface Call {
  /** The node that the task's pod is bound to. No other may answer. */
  readonly node: string;
  readonly task: Task;
  readonly input?: AsyncIterable<Input>;
  readonly signal: AbortSignal;
}

/** Joins each caller to the agent that calls back for it. */
export interface Switchboard {
  /** What the task puts out, ending with its exit code. The agent goes no faster than this is read. */
  call(call: Call): AsyncIterable<Output>;
  /** The agent's side. */
  answer(node: string, messages: AsyncIterable<AnswerRequest>): AsyncIterable<ToAgent>;
}

export interface SwitchboardOptions {
  readonly bus: Bus;
  /** Where agents reach this replica. */
  address(): string;
  readonly answerTimeoutMs: number;
  readonly sessionsMax: number;
}

interface Session extends Call {
  readonly output: Pipe<Output>;
}

async function* inPieces(input: AsyncIterable<Input>): AsyncIterable<Input> {
  for await (const event of input) {
    if (event.case === 'resize') yield event;
    else {
      for (let from = 0; from < event.value.length; from += INPUT_PIECE_BYTES) {
        yield { case: 'stdin', value: event.value.subarray(from, from + INPUT_PIECE_BYTES) };
      }
    }
  }
}

function connect(session: Session, messages: AsyncIterable<AnswerRequest>): AsyncIterable<ToAgent> {
  const { node, task, input, output, signal } = session;
  const toAgent = createPipe<ToAgent>(signal);
  const taken = createWakeup();
  let ahead = 0;

  async function relayInput(): Promise<void> {
    await toAgent.send({ event: { case: 'task', value: task } });
    for await (const event of input ? inPieces(input) : []) {
      while (ahead >= INPUT_PIECES_AHEAD && !signal.aborted) await taken.wait(signal);
      ahead++;
      await toAgent.send({ event });
    }
    await toAgent.send({ event: { case: 'endOfInput', value: true } });
  }

  async function relayOutput(): Promise<void> {
    for await (const { event } of messages) {
      if (event.case === 'inputTaken') {
        ahead--;
        taken.ring();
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

export function createSwitchboard({ bus, address, answerTimeoutMs, sessionsMax }: SwitchboardOptions): Switchboard {
  const unanswered = new Map<string, Session>();
  let open = 0;

  /** The bus may lose any ring, and a repeat is harmless since a session is given out once. */
  async function ring(sessionId: string, { node, output, signal }: Session): Promise<void> {
    const data = encode(DialRequestSchema, { sessionId, apiAddress: address() });
    const giveUpAtMs = performance.now() + answerTimeoutMs;
    while (unanswered.has(sessionId) && performance.now() < giveUpAtMs) {
      bus.publish(subjects.node(node, 'access'), data);
      await sleep(RING_PERIOD_MS, signal);
      if (signal.aborted) break;
    }
    if (!unanswered.delete(sessionId)) return;
    const silence = `node ${node} did not answer within ${answerTimeoutMs / 1_000} s`;
    output.end(new BerthError('Unavailable', `${silence}; is its agent running, and can it reach the API?`));
  }

  return {
    async *call(call) {
      if (open >= sessionsMax) {
        throw new BerthError('ResourceExhausted', `the API has ${sessionsMax} sessions open, which is its limit`);
      }
      const scope = createScope(call.signal);
      const session = { ...call, signal: scope.signal, output: createPipe<Output>(scope.signal) };
      const sessionId = randomUUID();
      open++;
      unanswered.set(sessionId, session);
      try {
        ring(sessionId, session).catch(session.output.end);
        yield* session.output;
      } finally {
        open--;
        unanswered.delete(sessionId);
        scope.abort();
      }
    },

    async *answer(node, messages) {
      const [first, rest] = await splitFirst(messages);
      const sessionId = first?.event.case === 'sessionId' ? first.event.value : '';
      const session = unanswered.get(sessionId);
      if (session?.node !== node) throw new BerthError('NotFound', `no such session is waiting for node ${node}`);
      unanswered.delete(sessionId);
      yield* connect(session, rest);
    },
  };
}
