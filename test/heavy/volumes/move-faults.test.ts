import { describe, expect, test, vi } from 'vitest';
import { settlesWithin, sleep } from '../../../libs/basics/async/wait.ts';
import { PATIENTLY, startMove, userOf } from '../../support/claims.ts';
import { MIB } from '../../support/loop-disk.ts';
import { drawFaults, SEED, strike } from './faults.ts';
import { startMachine } from './machine.ts';

const PHASES = ['Reserving', 'Copying', 'Stopping', 'Verifying', 'Starting', 'Freeing'];
const SIDES = ['source', 'destination'] as const;
/** A disk that has failed may stay read-only, and hold the move up, until the machine restarts. */
const RESTART_AFTER_MS = 5_000;

/** Slow to stop and to be ready, and with a last change to copy, it keeps a move in each phase for a while. */
const WRITER = `trap 'put last-$life 1000000; sleep 0.2; exit' TERM
  life=$(date +%s%N); [ -e data/first ] || put first 3000000
  while sleep 0.2; do put record-$life-$((++n)) 5000; done`;
const readinessProbe = { exec: { command: ['sleep', '0.3'] }, periodSeconds: 1 };

test('a destination that fills for 5 ms under a large file does not cost that file', async () => {
  const { cluster, disks, ...machine } = await startMachine('an image on ext4');
  await machine.startWriter(`trap exit TERM; [ -e data/large ] || put large ${60 * MIB}; sleep infinity & wait`, {
    size: '128Mi',
  });
  disks.destination.fill(20 * MIB);
  const move = await startMove(cluster, 'db');
  const hasMetIt = async () => disks.destination.freeBytes() < MIB || (await move.status())?.message || move.hasEnded();
  await vi.waitUntil(hasMetIt, { ...PATIENTLY, interval: 1 });
  await sleep(5);
  disks.destination.free();
  if ((await move.ended())?.phase !== 'Succeeded') await (await startMove(cluster, 'db')).ended();

  await machine.powerCycle();
  expect((await userOf(cluster, 'db')).node).toBe('node-2');
  await machine.checkContents();
});

describe(`no acknowledged file is lost in a move (seed ${SEED})`, () => {
  const places = PHASES.flatMap((phase) => SIDES.map((side) => ({ phase, side })));

  test.for(drawFaults('moves', places))('of $form, when the $side disk $kind in $phase', async (fault) => {
    const { cluster, disks, ...machine } = await startMachine(fault.form, { BERTH_MOVE_GIVE_UP_AFTER: '3s' });
    await machine.startWriter(WRITER, { readinessProbe });
    const move = await startMove(cluster, 'db', { bandwidth: '4Mi' });
    const hasBegun = async () =>
      [...PHASES, 'Succeeded'].indexOf((await move.status())?.phase ?? '') >= PHASES.indexOf(fault.phase);
    await vi.waitUntil(hasBegun, { ...PATIENTLY, interval: 10 });
    // A node's complaint begins with its name.
    await strike(disks[fault.side], fault, async () => /^node-\d: /.test((await move.status())?.message ?? ''));
    await (fault.kind === 'fills' ? move.ended() : settlesWithin(RESTART_AFTER_MS, move.ended()));

    await machine.powerCycle();
    const ended = await move.ended();
    expect((await userOf(cluster, 'db')).node, ended?.failure).toBe(ended?.phase === 'Succeeded' ? 'node-2' : 'node-1');
    await machine.checkContents();
  });
});
