import { expect, test } from 'vitest';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import type { Backend } from '../backends/backend.ts';
import { openHead } from './head.ts';

test('a write that a full store refused, and that landed late, is not taken for the write after it', async () => {
  let stored: Uint8Array | undefined;
  let isFull = false;
  // Like etcd's back end, it knows a write that another member has landed by its head.
  async function commit(expected: Uint8Array | undefined, head: Uint8Array): Promise<boolean> {
    if (expected === stored) stored = head;
    if (isFull) throw new BerthError('ResourceExhausted', 'full');
    return Buffer.from(stored ?? []).equals(head);
  }
  const backend = { commit, readHead: async () => stored, isFull: async () => isFull } as unknown as Backend;
  const head = await openHead(backend, 60_000, Buffer.of(1));
  const { term } = await head.leases.acquireLease({ holder: 'one' });

  isFull = true;
  await expect(head.commit(term, 1n, new Map([['a', Buffer.of(1)]]))).rejects.toThrow('full');
  isFull = false;
  await expect(head.commit(term, 1n, new Map([['b', Buffer.of(2)]]))).rejects.toThrow('no longer leads');
});
