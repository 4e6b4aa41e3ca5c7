import type { MessageInitShape } from '@bufbuild/protobuf';
import {
  type PullRequestSchema,
  type SourceAnswer,
  SourceAnswerSchema,
  SourceQuestionSchema,
  TransferService,
} from '../../../../gen/berth/internal/v1/transfer_pb.ts';
import { createPipe } from '../../../../libs/async/pipe.ts';
import { createScope } from '../../../../libs/async/wait.ts';
import { fromBinary } from '../../../../libs/codec/codec.ts';
import { BerthError } from '../../../../libs/errors/berth-error.ts';
import { type Channel, createClient } from '../../../../libs/rpc/client.ts';
import { encode } from '../../../../libs/rpc/wire.ts';
import type { Line } from '../../access/answer.ts';
import type { Source } from './source.ts';

const ANSWER_BYTES = 256 * 1024;
const ITEM_BYTES = 64;

interface Remote {
  readonly api: Channel;
  /** The PersistentVolume that this node is filling. Api knows where its data comes from. */
  readonly volume: string;
  readonly sealedBy?: string;
  readonly signal: AbortSignal;
}

/** Runs `work` with a source on another node, reached through api. */
export async function withRemoteSource<Result>(
  { api, volume, sealedBy, signal }: Remote,
  work: (source: Source) => Promise<Result>,
): Promise<Result> {
  const scope = createScope(signal);
  const requests = createPipe<MessageInitShape<typeof PullRequestSchema>>(scope.signal);
  const responses = createClient(TransferService, api).pull(requests, { signal: scope.signal })[Symbol.asyncIterator]();
  void requests.send({ event: { case: 'volume', value: volume } });

  async function* ask(question: MessageInitShape<typeof SourceQuestionSchema>): AsyncIterable<SourceAnswer> {
    void requests.send({ event: { case: 'question', value: encode(SourceQuestionSchema, question) } });
    for (let last = false; !last; ) {
      const response = await responses.next();
      if (response.done) throw new BerthError('Unavailable', 'the source hung up');
      const answer = fromBinary(SourceAnswerSchema, response.value.answer);
      last = answer.last;
      yield answer;
    }
  }

  try {
    return await work({
      async *list() {
        for await (const { entries } of ask({ sealedBy, list: true })) yield* entries;
      },
      async *read(ranges) {
        for await (const { pieces } of ask({ sealedBy, ranges: [...ranges] })) yield* pieces;
      },
    });
  } finally {
    scope.abort();
  }
}

async function* inAnswers<Item>(items: AsyncIterable<Item>, bytesOf: (item: Item) => number): AsyncIterable<Item[]> {
  let [batch, bytes]: [Item[], number] = [[], 0];
  for await (const item of items) {
    batch.push(item);
    bytes += ITEM_BYTES + bytesOf(item);
    if (bytes < ANSWER_BYTES) continue;
    yield batch;
    [batch, bytes] = [[], 0];
  }
  yield batch;
}

/** The other end. `sourceFor` is asked before and after each answer, and throws if the source is not as required. */
export async function answerQuestions(line: Line, sourceFor: (sealedBy: string) => Source): Promise<void> {
  async function send(answer: MessageInitShape<typeof SourceAnswerSchema>): Promise<void> {
    line.signal.throwIfAborted();
    await line.send({ case: 'stdout', value: encode(SourceAnswerSchema, answer) });
  }

  for await (const input of line.input) {
    if (input.case !== 'stdin') return;
    const { list, ranges, sealedBy } = fromBinary(SourceQuestionSchema, input.value);
    const source = sourceFor(sealedBy);
    if (list) {
      for await (const entries of inAnswers(source.list(), ({ path }) => path.length)) await send({ entries });
    } else for await (const pieces of inAnswers(source.read(ranges), ({ data }) => data.length)) await send({ pieces });
    sourceFor(sealedBy);
    await send({ last: true });
  }
}
