import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { useCluster } from '../support/cluster.ts';
import { applyAll, readyPods } from '../support/pods.ts';
import { idle, QUICK_VOLUMES, refusalOf, setManifest } from '../support/volumes.ts';

// Answers as the rsync that comes with macOS does.
const programs = mkdtempSync(join(tmpdir(), 'berth-programs-'));
writeFileSync(join(programs, 'rsync'), '#!/bin/sh\necho "rsync  version 2.6.9  protocol version 29"\n', {
  mode: 0o755,
});
afterAll(() => rmSync(programs, { recursive: true }));
const PATH = [programs, process.env.PATH].join(delimiter);
const cluster = useCluster({ nodes: 2, env: { ...QUICK_VOLUMES, BERTH_VOLUME_IMAGES: 'off', PATH } });

test('a move that needs a newer rsync is refused with its pod running, and doctor says what would help', async () => {
  await applyAll(cluster(), setManifest('db', idle));
  await readyPods(cluster(), 'db', 1);
  const podUid = async () => (await cluster().client.get(kinds.Pod, 'db-0'))?.metadata?.uid;
  const before = await podUid();
  expect(await refusalOf(cluster(), 'volume', 'move', 'data-db-0')).toContain(
    'rsync 3.2.4 or later is needed, not 2.6.9',
  );
  expect(await podUid()).toBe(before);
  expect((await cluster().berth('doctor')).stdout).toContain('install rsync 3.2.4 or later');
});
