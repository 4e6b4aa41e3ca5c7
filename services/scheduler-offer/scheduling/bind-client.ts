import type { MessageInitShape } from '@bufbuild/protobuf';
import { type BindReply, BindReplySchema, BindRequestSchema } from '../../../gen/berth/internal/v1/binds_pb.ts';
import { backoffMs, sleep } from '../../../libs/basics/async/wait.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { messageOf } from '../../../libs/basics/errors/berth-error.ts';
import type { Bus } from '../../../libs/transport/bus/bus.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';

const RESEND = { firstMs: 20, maxMs: 1_000 };
const FAILURES_BEFORE_WARNING = 5;

type Request = Omit<MessageInitShape<typeof BindRequestSchema>, '$typeName' | '$unknown' | 'term'>;

/** Sends a request to pod-source until it is answered. Resolves to undefined if the term ends first. */
export type BindClient = (request: Request) => Promise<BindReply | undefined>;

export function createBindClient(term: Term, options: { bus: Bus; cluster: string; timeoutMs: number }): BindClient {
  const { bus, cluster, timeoutMs } = options;
  return async (request) => {
    const data = toBinary(BindRequestSchema, { ...request, term: term.id });
    for (let failures = 1; !term.signal.aborted; failures++) {
      try {
        return fromBinary(BindReplySchema, await bus.request(subjects.binds(cluster), data, { timeoutMs }));
      } catch (error) {
        if (failures === FAILURES_BEFORE_WARNING) {
          term.log.warn({ reason: messageOf(error) }, 'pod-source is not taking binds; still trying');
        }
        await sleep(backoffMs(failures, RESEND), term.signal);
      }
    }
    return undefined;
  };
}
