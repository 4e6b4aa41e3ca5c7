import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { create } from '@bufbuild/protobuf';
import { describe, expect, test, vi } from 'vitest';
import { settlesWithin, sleep } from '../../../libs/basics/async/wait.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { claimManifest, PATIENTLY, runBeside, storedVolumeOf, userManifest } from '../../support/claims.ts';
import { BERTH } from '../../support/deployments.ts';
import { applyAll } from '../../support/pods.ts';
import { idle, volumeOf } from '../../support/volumes.ts';
import { drawFaults, during, SEED, strike } from './faults.ts';
import { startMachine } from './machine.ts';

/** A disk that has failed may stay read-only, and hold the work up, until the machine restarts. */
const RESTART_AFTER_MS = 3_000;
const FILES = 'for n in 1 2 3 4; do [ -e data/$n ] || put $n 4000000; done';

describe(`a snapshot that is ready, and what is restored from it, are whole (seed ${SEED})`, () => {
  const places = [
    { side: 'source', phase: 'before it is taken' },
    { side: 'source', phase: 'while it is taken' },
    { side: 'source', phase: 'while it is restored' },
    { side: 'destination', phase: 'while it is restored' },
  ] as const;

  test.for(drawFaults('snapshots', places))('of $form, when the $side disk $kind $phase', async (fault) => {
    const { cluster, disks, ...machine } = await startMachine(fault.form);
    await machine.startWriter(`trap exit TERM; ${FILES}; sleep infinity & wait`);
    await expect.poll(machine.acknowledged).toContain('data/4');
    const disk = disks[fault.side];
    const snapshot = { metadata: { name: 'then' }, spec: { source: { persistentVolumeClaimName: 'db' } } };
    const take = () => cluster.client.apply([create(kinds.VolumeSnapshot.schema, snapshot)]);
    const isTaken = async () => (await cluster.client.get(kinds.VolumeSnapshot, 'then'))?.status?.readyToUse;
    const { metadata, spec } = claimManifest('copy', 'node-2', '32Mi', {
      dataSource: { apiGroup: 'snapshot.storage.k8s.io', kind: 'VolumeSnapshot', name: 'then' },
    });
    const restore = () => cluster.client.apply([create(kinds.PersistentVolumeClaim.schema, { metadata, spec })]);
    const isRestored = async () => (await storedVolumeOf(cluster, 'copy'))?.status?.data?.state === 'Ready';

    if (fault.phase === 'before it is taken') await during(disk, fault, () => take().then(() => sleep(fault.lengthMs)));
    else await take();
    if (fault.phase === 'while it is taken') await strike(disk, fault);
    if (fault.phase === 'while it is restored') await vi.waitUntil(isTaken, PATIENTLY);
    await restore();
    if (fault.phase === 'while it is restored') await strike(disk, fault);
    const restored = vi.waitUntil(isRestored, fault.kind === 'fills' ? PATIENTLY : RESTART_AFTER_MS);
    await (fault.kind === 'fills' ? restored : restored.catch(() => {}));

    await machine.powerCycle();
    await applyAll(cluster, userManifest('copy', idle));
    await machine.checkContents('copy');
    await machine.checkContents('db');
  });
});

describe(`an import is whole if it succeeds, and leaves nothing if it fails (seed ${SEED})`, () => {
  const places = [0, 50, 100].map((percent) => ({ percent }));

  test.for(drawFaults('imports', places))('into $form, when the disk $kind after $percent percent', async (fault) => {
    const { cluster, disks, ...machine } = await startMachine(fault.form);
    const script = `${machine.put}; mkdir data; ${FILES}; tar -C data -c .`;
    const archive = execFileSync('bash', ['-ec', script], { cwd: machine.folder, maxBuffer: 2 ** 26 });
    await applyAll(cluster, claimManifest('db', 'node-2'));
    await volumeOf(cluster, 'db');

    const importing = spawn(process.execPath, [BERTH, 'volume', 'import', 'db', '-f', '-'], { env: cluster.env });
    const exited = once(importing, 'exit');
    const cut = (archive.length * fault.percent) / 100;
    importing.stdin.on('error', () => {});
    await new Promise((resolve) => importing.stdin.write(archive.subarray(0, cut), resolve));
    await during(disks.destination, fault, async () => {
      importing.stdin.end(archive.subarray(cut));
      await settlesWithin(fault.delayMs + fault.lengthMs, exited);
    });
    const [code] = await exited;

    await machine.powerCycle();
    await applyAll(cluster, userManifest('db', idle));
    if (code === 0) await machine.checkContents();
    else expect(await runBeside(cluster, 'db', 'ls -A data/')).toBe('');
  });
});
