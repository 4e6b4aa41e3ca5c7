import { expect, test } from 'vitest';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { type ApiPeer, copyToEnoughPeers } from './peers.ts';

test.each([
  [['takes', 'hangs'], true],
  [['full', 'takes'], true],
  [['down', 'old'], true],
  [['down', 'full'], false],
  [['takes', 'takes', 'hangs', 'hangs'], true],
  [['takes', 'full', 'down', 'down'], false],
])('with peers %j, a file is acknowledged: %s', async (names, isAcknowledged) => {
  const peers = names.map((name) => ({ name, isUp: async () => name !== 'down' }) as ApiPeer);
  const copied = copyToEnoughPeers(peers, async ({ name }) => {
    if (name === 'hangs') await new Promise(() => {});
    if (name !== 'takes') throw new BerthError(name === 'old' ? 'NotFound' : 'Unavailable', 'no room');
  });
  if (isAcknowledged) await expect(copied).resolves.toBeUndefined();
  else await expect(copied).rejects.toThrow('too few servers took a copy (full: no room)');
});
