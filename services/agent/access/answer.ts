import type { MessageInitShape } from '@bufbuild/protobuf';
import {
  type AnswerRequestSchema,
  type AnswerResponse,
  PodAccessService,
  type PodTask,
} from '../../../gen/berth/internal/v1/pod_access_pb.ts';
import { createPipe, type Pipe } from '../../../libs/basics/async/pipe.ts';
import { createScope } from '../../../libs/basics/async/wait.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { failureOf } from '../../../libs/basics/errors/failure.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import { type Channel, createClient } from '../../../libs/transport/rpc/client.ts';

type Message = MessageInitShape<typeof AnswerRequestSchema>;
type Input = AnswerResponse['event'];

/** The agent's end of a session, which runs over a call that the agent has made to api. */
export interface Tunnel {
  /** api sends the next piece only once the last one has been consumed. */
  readonly input: AsyncIterable<Input>;
  /** Waits while the reader at the far end is behind. */
  send(event: Message['event']): Promise<void>;
  /** Aborts when the session is over, for whatever reason. */
  readonly signal: AbortSignal;
}

/** Resolves to the exit code. */
export type PerformTask = (task: PodTask, tunnel: Tunnel) => Promise<number>;

interface Call {
  readonly sessionId: string;
  readonly perform: PerformTask;
  readonly log: Logger;
  readonly signal: AbortSignal;
}

async function* acknowledged(inbox: Pipe<Input>, outbox: Pipe<Message>): AsyncIterable<Input> {
  for await (const input of inbox) {
    yield input;
    void outbox.send({ event: { case: 'inputTaken', value: true } });
  }
}

/** Calls api and serves the session until api hangs up. False if no task was given, so nothing was done. */
export async function answer(api: Channel, { sessionId, perform, log, signal: closing }: Call): Promise<boolean> {
  const scope = createScope(closing);
  const { signal } = scope;
  const inbox = createPipe<Input>(signal);
  const outbox = createPipe<Message>(signal);
  const tunnel: Tunnel = { input: acknowledged(inbox, outbox), send: (event) => outbox.send({ event }), signal };

  async function run(task: PodTask): Promise<void> {
    try {
      await tunnel.send({ case: 'exitCode', value: await perform(task, tunnel) });
    } catch (err) {
      const isExpected = err instanceof BerthError;
      if (!isExpected && !signal.aborted) log.error({ err, pod: task.name }, 'session failed');
      // Callers take FailedPrecondition as final, so an error of the operating system is sent as Internal.
      await tunnel.send({ case: 'failure', value: failureOf(err, isExpected ? err.code : 'Internal') });
    }
    outbox.end();
  }

  let gotTask = false;
  void tunnel.send({ case: 'sessionId', value: sessionId });
  try {
    for await (const { event } of createClient(PodAccessService, api).answer(outbox, { signal })) {
      if (gotTask) void inbox.send(event);
      else if (event.case === 'task') {
        gotTask = true;
        void run(event.value);
      }
    }
  } catch (err) {
    log.debug({ err }, 'call to api ended');
  } finally {
    scope.abort();
  }
  return gotTask;
}
