import { expect, test } from 'vitest';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { diagnoseStore, meterBackend } from './metered.ts';

test('a store counts as full until a write as large as the refused one lands', async () => {
  let roomBytes = 10;
  const backend = meterBackend({
    async commit(_expected, _head, writes) {
      if (writes.get('key').length > roomBytes) throw new BerthError('ResourceExhausted', 'the disk is full');
      return true;
    },
  });
  const write = (bytes: number) =>
    backend.commit(undefined, new Uint8Array(), new Map([['key', new Uint8Array(bytes)]]));
  await expect(write(100)).rejects.toThrow('full');
  await write(1);
  expect(diagnoseStore(backend)).toMatchObject([
    { status: 'failure', message: expect.stringContaining('disk is full') },
  ]);
  roomBytes = 100;
  await write(100);
  expect(diagnoseStore(backend)).toEqual([]);
});
