import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFailed, onTestFinished, vi } from 'vitest';
import type { Pod } from '../../../gen/berth/v1/pod_pb.ts';
import { isReady } from '../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { claimManifest, PATIENTLY, runBeside, userManifest } from '../../support/claims.ts';
import { startCluster } from '../../support/cluster.ts';
import { createLoopDisk } from '../../support/loop-disk.ts';
import { applyAll } from '../../support/pods.ts';
import { closing } from '../../support/services.ts';
import { succeed } from '../../support/volumes.ts';

/** What a Directory volume is, and on which file system. */
export const FORMS = {
  'an image on ext4': { type: 'ext4', images: 'auto' },
  'an image on XFS': { type: 'xfs', images: 'auto' },
  'a folder': { type: 'ext4', images: 'off' },
} as const;
export type Form = keyof typeof FORMS;

const QUICK = {
  BERTH_HEARTBEAT: '500ms',
  BERTH_VOLUME_RETRY: '200ms',
  BERTH_STOP_DELAY: '0',
  BERTH_RESTART_BACKOFF: '200ms',
  BERTH_RESTART_BACKOFF_MAX: '1s',
};

export type Machine = Awaited<ReturnType<typeof startMachine>>;

/** `berth up` with two nodes, each of which keeps its volumes on a disk of its own. It lasts for the current test. */
export async function startMachine(form: Form, env: Record<string, string> = {}) {
  const folder = await mkdtemp(join(tmpdir(), 'berth-machine-'));
  onTestFinished(() => rm(folder, { recursive: true, force: true }));
  const { type, images } = FORMS[form];
  const disks = [1, 2].map((number) => closing(createLoopDisk(join(folder, `berth-node-${number}`), type)));
  const settings = { ...QUICK, BERTH_VOLUME_DIRECTORY: `default=${folder}`, BERTH_VOLUME_IMAGES: images, ...env };
  const cluster = closing(await startCluster({ nodes: 2, env: settings }));
  onTestFailed(() => void process.stderr.write(cluster.output()));
  const ledger = join(folder, 'ledger');

  /**
   * Defines `put NAME BYTES`, which writes a file of random bytes to the volume. Only once that is on disk is it
   * acknowledged: its checksum goes to the ledger, which is on another disk.
   */
  const put = `set -o pipefail
    put() { sum=$(head -c $2 /dev/urandom | tee data/$1 | sha256sum) && sync data/$1 data/ && echo "\${sum%-}data/$1" >> ${ledger}; }`;
  const acknowledged = () => readFile(ledger, 'utf8').catch(() => '');

  return {
    cluster,
    folder,
    ledger,
    put,
    acknowledged,
    disks: { source: disks[0], destination: disks[1] },

    /** Makes the claim `db` on the first node, with a pod that runs `script` and may `put`. */
    async startWriter(
      script: string,
      { size = '32Mi', ...container }: { size?: string; readinessProbe?: object } = {},
    ) {
      const writer = { name: 'main', command: ['bash', '-c', `${put}\n${script}`], ...container };
      await applyAll(cluster, claimManifest('db', 'node-1', size), userManifest('db', writer));
      await vi.waitFor(async () => expect(await acknowledged()).not.toBe(''), PATIENTLY);
    },

    /** Fails unless the claim's pod reads every file in the ledger, or in that copy of it, as it was written. */
    async checkContents(claim = 'db', list = ledger) {
      await runBeside(cluster, claim, `sha256sum --check --strict --quiet ${list} >&2`);
    },

    /** The disks lose what was not synced, and everything starts again with nothing of them cached. */
    async powerCycle() {
      await cluster.kill('SIGKILL');
      const cutAtMs = Date.now();
      for (const disk of disks) disk.cutPower();
      await succeed(cluster, 'down');
      for (const disk of disks) await disk.remount();
      for (const disk of disks) disk.free();
      await cluster.restart();
      // The store shows pods as ready until their agents have reported.
      const isStale = ({ status }: Pod) =>
        isReady(status) && Date.parse(status?.containerStatuses[0]?.state?.running?.startedAt ?? '') < cutAtMs;
      await vi.waitUntil(async () => !(await cluster.client.list(kinds.Pod)).some(isStale), PATIENTLY);
    },
  };
}
