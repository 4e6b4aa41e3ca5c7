import { Duplex } from 'node:stream';
import type { MessageInitShape } from '@bufbuild/protobuf';
import { type PullRequestSchema, TransferService } from '../../../../../gen/berth/internal/v1/transfer_pb.ts';
import { createPipe } from '../../../../../libs/basics/async/pipe.ts';
import { createScope } from '../../../../../libs/basics/async/wait.ts';
import { type Channel, createClient } from '../../../../../libs/transport/rpc/client.ts';
import type { Tunnel } from '../../../access/answer.ts';

function streamOf(input: AsyncIterable<Uint8Array>, send: (data: Uint8Array) => Promise<void>): Duplex {
  const pieces = input[Symbol.asyncIterator]();
  return new Duplex({
    allowHalfOpen: false,
    read() {
      pieces.next().then(
        ({ done, value }) => this.push(done ? null : value),
        (error) => this.destroy(error),
      );
    },
    // Copied, since the writer may reuse its buffer while this waits in a queue.
    write: (data, _encoding, done) => void send(Buffer.from(data)).then(() => done(), done),
    final(done) {
      done();
      this.destroy();
    },
  });
}

/** Names the transfer or the peer that api is to connect the caller with. */
export type RelayRequest = MessageInitShape<typeof PullRequestSchema>['event'];

/** The caller's end of a connection through api. */
export function dialThroughApi(api: Channel, event: RelayRequest): Duplex {
  const scope = createScope();
  const requests = createPipe<MessageInitShape<typeof PullRequestSchema>>(scope.signal);
  void requests.send({ event });
  async function* input(): AsyncIterable<Uint8Array> {
    for await (const { data } of createClient(TransferService, api).pull(requests, { signal: scope.signal }))
      yield data;
  }
  const stream = streamOf(input(), (value) => requests.send({ event: { case: 'data', value } }));
  return stream.once('close', () => scope.abort());
}

/** The other end. */
export function streamOfSession(tunnel: Tunnel): Duplex {
  async function* input(): AsyncIterable<Uint8Array> {
    for await (const event of tunnel.input) {
      if (event.case !== 'stdin') return;
      yield event.value;
    }
  }
  const stream = streamOf(input(), (value) => tunnel.send({ case: 'stdout', value }));
  tunnel.signal.addEventListener('abort', () => stream.destroy());
  return stream;
}
