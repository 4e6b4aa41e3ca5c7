import type { MessageInitShape } from '@bufbuild/protobuf';
import {
  type AttemptId,
  type AttemptIdSchema,
  AttemptOrderSchema,
  type AttemptReport,
  AttemptReportSchema,
  LogReplySchema,
} from '../../../gen/berth/internal/v1/commands_pb.ts';
import type { ReadStepLogResponse } from '../../../gen/berth/v1/operation_service_pb.ts';
import { untilAborted } from '../../../libs/basics/async/wait.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { BerthError, hasCode } from '../../../libs/basics/errors/berth-error.ts';
import type { Bus } from '../../../libs/transport/bus/bus.ts';
import { nodeOfSubject, subjects } from '../../../libs/transport/bus/subjects.ts';
import { ORDERS_TOPIC, REPORTS_TOPIC } from '../../../libs/transport/commands/protocol.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';

/** How long callers of unstored steps get to find a new leader, before their running attempts are killed. */
const ADOPTION_MS = 5_000;
/** Bounds ids from agents: a journal's id is stored, and a nonce returns in a go-ahead that must fit on the bus. */
const ID_MAX_LENGTH = 128;
const PROGRESS_MAX_LENGTH = 1_024;
/** One for each try, 10 s in all. */
const LOG_READ_TIMEOUTS_MS = [500, 1_500, 3_000, 5_000];

type AttemptInit = MessageInitShape<typeof AttemptIdSchema>;
export type OrderKind = MessageInitShape<typeof AttemptOrderSchema>['kind'];

/** A step that is under way. */
interface StepListener {
  onReport(node: string, report: AttemptReport): void;
  /** Undefined unless that node has been told to run that attempt. */
  inputFor(node: string, attempt: number): Uint8Array | undefined;
}

/** The leader's link to the agents: orders and reports on the bus, and secret inputs and outputs over gRPC. */
export interface AgentLink {
  send(node: string, attempt: AttemptInit, kind: OrderKind): void;
  /** Sends one step's reports to `listener`. Returns the function that unsubscribes it. */
  listen(operation: string, step: string, listener: StepListener): () => void;
  receive(node: string, report: AttemptReport): void;
  inputFor(node: string, attempt: AttemptId): Uint8Array;
  readLog(node: string, attempt: AttemptInit, range: { offset: bigint; length: number }): Promise<ReadStepLogResponse>;
  isConnected(): boolean;
}

/** `isUnfinished` tells, by uid, the operations that this leader is running or is about to. */
export function startAgentLink(term: Term, bus: Bus, isUnfinished: (operation: string) => boolean): AgentLink {
  const listeners = new Map<string, StepListener>();
  const startedAtMs = performance.now();
  const orderOf = (attempt: AttemptInit, kind: OrderKind): Uint8Array =>
    toBinary(AttemptOrderSchema, { term: term.id, attempt, kind });

  function send(node: string, attempt: AttemptInit, kind: OrderKind): void {
    if (!term.signal.aborted) bus.publish(subjects.node(node, ORDERS_TOPIC), orderOf(attempt, kind));
  }

  function receive(node: string, report: AttemptReport): void {
    const { attempt, state } = report;
    // A report under a higher term means that this leader has been replaced, and its view of what runs is stale.
    if (attempt === undefined || report.term > term.id) return;
    if (report.journal.length > ID_MAX_LENGTH || (state.case === 'ready' && state.value.length > ID_MAX_LENGTH)) return;
    if (state.case === 'running') state.value.message = state.value.message.slice(0, PROGRESS_MAX_LENGTH);
    const listener = listeners.get(`${attempt.operation}/${attempt.step}`);
    if (listener) listener.onReport(node, report);
    else if (state.case === 'running' && performance.now() - startedAtMs > ADOPTION_MS) {
      if (!isUnfinished(attempt.operation)) send(node, attempt, { case: 'stop', value: { kill: true } });
    }
  }

  const unsubscribe = bus.subscribe(subjects.everyNode(REPORTS_TOPIC), ({ subject, data }) =>
    receive(nodeOfSubject(subject), fromBinary(AttemptReportSchema, data)),
  );
  void untilAborted(term.signal).then(unsubscribe);

  return {
    send,
    receive,
    inputFor(node, { operation, step, number }) {
      const input = listeners.get(`${operation}/${step}`)?.inputFor(node, number);
      if (input) return input;
      throw new BerthError('NotFound', `${node} is not running that step`);
    },
    isConnected: () => bus.isConnected(),
    listen(operation, step, listener) {
      listeners.set(`${operation}/${step}`, listener);
      return () => listeners.delete(`${operation}/${step}`);
    },
    async readLog(node, attempt, range) {
      const order = orderOf(attempt, { case: 'readLog', value: range });
      for (const timeoutMs of LOG_READ_TIMEOUTS_MS) {
        try {
          const reply = await bus.request(subjects.node(node, ORDERS_TOPIC), order, { timeoutMs });
          const { part, error } = fromBinary(LogReplySchema, reply);
          if (part) return part;
          throw new BerthError('FailedPrecondition', `${node} cannot read the log: ${error}`);
        } catch (error) {
          if (hasCode(error, 'Unavailable')) break;
          if (!hasCode(error, 'DeadlineExceeded')) throw error;
        }
      }
      // Not Unavailable, which would send the caller looking for another leader.
      throw new BerthError('DeadlineExceeded', `${node} holds the log, and is not answering`);
    },
  };
}
