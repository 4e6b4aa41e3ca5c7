import { expect, onTestFinished, test, vi } from 'vitest';
import { StorageService } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { createLeaderChannel } from '../../../libs/transport/rpc/leader-channel.ts';
import { closing } from '../../../test/support/services.ts';
import * as backends from '../backends/open.ts';
import { set, setUp } from '../contract.fixture.ts';

const faults = {
  'the store fills': new BerthError('ResourceExhausted', 'full'),
  'the leader is cut off': new Error('no route'),
};
const cases = Object.keys(faults).flatMap((fault) => [0, 1, 2, 3].map((landed) => ({ fault, landed })));

test.for(cases)(
  'if $fault after $landed of its 4 writes, a large transaction leaves nothing',
  async ({ fault, landed }) => {
    const { openBackend } = backends;
    const caller = new AbortController();
    let untilFault = Infinity;
    const opening = vi.spyOn(backends, 'openBackend').mockImplementation(async (...call) => {
      const real = await openBackend(...call);
      async function commit(...write) {
        if (untilFault-- !== 0) return real.commit(...write);
        // Or it would send the transaction again.
        caller.abort();
        throw faults[fault];
      }
      return { ...real, maxWrites: 127, commit };
    });
    onTestFinished(() => opening.mockRestore());
    const { store, replica, context } = await setUp('');
    const first = await replica();
    const keys = async () => (await store.list({ collection: 'things' })).entries.map(({ key }) => key);
    const old = await store.write([set('old', '')]);

    untilFault = landed;
    const large = Array.from({ length: 300 }, (_, n) => set(`${n}`, '', 0n));
    const storage = createClient(StorageService, closing(createLeaderChannel(context, 'storage')));
    const transactions = [{ operations: [...large, set('old', '', old)] }];
    await expect(storage.commit({ transactions }, { signal: caller.signal })).rejects.toThrow();
    expect(caller.signal.aborted).toBe(true);
    expect(await keys()).toEqual(['old']);

    // This takes the revision that the large one would have had.
    await store.write([set('7', 'later', 0n)]);
    await first.close();
    await replica();
    expect(await keys()).toEqual(['7', 'old']);
  },
);
