import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { expect, onTestFinished, test } from 'vitest';
import { PersistentVolumeSchema } from '../../../../gen/berth/v1/volume_pb.ts';
import { silentLogger } from '../../../../libs/basics/process/logger.ts';
import type { RenewalAnswer } from '../../../../libs/model/volumes/lease.ts';
import { temporaryFolder } from '../../../../test/support/services.ts';
import type { DiskContext } from '../context.ts';
import { openLeases } from './leases.ts';

test('a superseded copy is the primary one again only if api grants a later request', async () => {
  const folder = await temporaryFolder();
  await mkdir(join(folder, 'disks'));
  const running = new AbortController();
  onTestFinished(() => running.abort());
  const replication = { copies: 2, failover: 'Automatic', leaseMilliseconds: 200 };
  const volume = create(PersistentVolumeSchema, {
    spec: { allocation: { node: 'a' }, dataGeneration: 1, replication },
  });
  const context = {
    node: 'a',
    log: silentLogger,
    signal: running.signal,
    wanted: () => ({ volumes: new Map([['db', volume]]), peers: new Map() }),
    usersOf: () => [],
    peers: { handle() {} },
    // It is not ready, so no watchdog is started.
    copies: { records: new Map([['db', { id: 'db', stage: 'verified', generation: 1 }]]) },
  } as unknown as DiskContext;
  const requests: ((answer: RenewalAnswer) => void)[] = [];
  const unary = () => new Promise((resolve) => requests.push((answer) => resolve({ renewals: [answer] })));
  const leases = await openLeases(context, { folder, api: { unary }, pods: {} });
  /** Resolves once two more requests have come, of which the last is surely later than the answer. */
  async function answer(index: number, given: RenewalAnswer): Promise<boolean> {
    requests.at(index)?.(given);
    const sent = requests.length;
    await expect.poll(() => requests.length).toBeGreaterThan(sent + 1);
    return leases.isSuperseded('db');
  }

  leases.follow();
  await expect.poll(() => requests.length).toBeGreaterThan(1);
  expect(await answer(1, { superseded: true })).toBe(true);
  expect(await answer(0, { granted: true })).toBe(true);
  expect(await answer(-1, { refusal: 'it was restored' })).toBe(true);
  expect(await answer(-1, { granted: true })).toBe(false);
});
