import type { MessageInitShape } from '@bufbuild/protobuf';
import { CapacityService, type DiskChangeSchema } from '../../../gen/berth/internal/v1/binds_pb.ts';
import { createDeferred, type Deferred } from '../../basics/async/wait.ts';
import type { Fence } from '../../transport/manager/term.ts';
import { type Channel, createClient } from '../../transport/rpc/client.ts';

const CHANGES_PER_CALL = 500;

type DiskChangeInit = NonNullable<MessageInitShape<typeof DiskChangeSchema>['change']>;

/** Asks pod-source to commit disk space. Resolves to the reason if that is refused. */
export type AllocateDisk = (change: DiskChangeInit) => Promise<string | undefined>;

/** One call is under way at a time, and changes that come meanwhile share the next, so they never crowd out binds. */
export function createAllocator(podSource: Channel, fence: Fence | undefined): AllocateDisk {
  const client = createClient(CapacityService, podSource);
  const waiting: { change: DiskChangeInit; answer: Deferred<string | undefined> }[] = [];
  let sending = false;

  async function sendAll(): Promise<void> {
    sending = true;
    await new Promise(setImmediate);
    while (waiting.length > 0) {
      const batch = waiting.splice(0, CHANGES_PER_CALL);
      try {
        const { refusals } = await client.allocate({ changes: batch.map(({ change }) => ({ change })), fence });
        const reasons = new Map(refusals.map(({ index, reason }) => [index, reason]));
        for (const [index, { answer }] of batch.entries()) answer.resolve(reasons.get(index));
      } catch (error) {
        for (const { answer } of batch) answer.reject(error);
      }
    }
    sending = false;
  }

  return (change) => {
    const answer = createDeferred<string | undefined>();
    waiting.push({ change, answer });
    if (!sending) void sendAll();
    return answer.promise;
  };
}
