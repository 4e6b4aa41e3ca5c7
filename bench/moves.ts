import { execFileSync } from 'node:child_process';
import { randomFillSync } from 'node:crypto';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { sleep } from '../libs/async/wait.ts';
import { type BerthClient, connect } from '../libs/client/client.ts';
import { isReady } from '../libs/pods/pod-record.ts';
import { kinds } from '../libs/resources/kinds.ts';
import { isOver } from '../libs/volumes/moves.ts';
import { BERTH, deploySeparately } from '../test/support/deployments.ts';
import type { Figure } from './figures.ts';
import { type Rig, withRig } from './rig.ts';

const FILE_BYTES = 128 * 1024;
const FILES_PER_MIB = 8;
const FOLDERS = 64;
const CASES = [
  { mebibytes: 256, changedMebibytes: 10 },
  { mebibytes: 1024, changedMebibytes: 10 },
  { mebibytes: 1024, changedMebibytes: 100 },
];

/** As it stops, it rewrites as many files as it is told to, so that no earlier pass can have copied the change. */
const POD = `
  const fs = require('node:fs');
  const note = (what) => fs.writeFileSync(process.argv[1] + what, String(Date.now()));
  process.on('SIGTERM', () => {
    note('/stopped');
    for (let file = Number(fs.readFileSync(process.argv[1] + '/changes')); file-- > 0; ) {
      fs.writeFileSync('data/' + (file % ${FOLDERS}) + '/' + file, crypto.randomUUID().padEnd(${FILE_BYTES}));
    }
    process.exit();
  });
  note('/started');
  setInterval(() => {}, 1e6);`;

const manifestFor = (home: string): string =>
  JSON.stringify({
    apiVersion: 'apps/v1',
    kind: 'StatefulSet',
    metadata: { name: 'db' },
    spec: {
      serviceName: 'db',
      selector: { matchLabels: { app: 'db' } },
      template: {
        metadata: { labels: { app: 'db' } },
        spec: {
          containers: [
            { name: 'db', command: ['node', '-e', POD, home], volumeMounts: [{ name: 'data', mountPath: '/data' }] },
          ],
        },
      },
      volumeClaimTemplates: [{ metadata: { name: 'data' }, spec: { resources: { requests: { storage: '2Gi' } } } }],
    },
  });

const residentMib = (pid: number): number => Number(execFileSync('ps', ['-o', 'rss=', '-p', `${pid}`])) / 1024;

async function fill(client: BerthClient, mebibytes: number): Promise<string> {
  while (!isReady((await client.get(kinds.Pod, 'db-0'))?.status)) await sleep(100);
  const [volume] = await client.list(kinds.PersistentVolume);
  const content = Buffer.alloc(FILE_BYTES);
  for (let file = 0; file < mebibytes * FILES_PER_MIB; file++) {
    const folder = join(volume?.status?.data?.path ?? '/nowhere', `${file % FOLDERS}`);
    if (file < FOLDERS) mkdirSync(folder);
    writeFileSync(join(folder, `${file}`), randomFillSync(content));
  }
  return volume?.metadata?.name ?? '';
}

async function measureMoves({ home, env, teardown }: Rig, size: (typeof CASES)[number], runs: number) {
  const deployment = teardown.add(await deploySeparately({ nodes: 2, simulatedNodes: 0, env }));
  const client = await connect({ home });
  writeFileSync(join(home, 'changes'), `${size.changedMebibytes * FILES_PER_MIB}`);
  execFileSync(process.execPath, [BERTH, 'apply', '-f', '-', '--wait'], {
    env,
    input: manifestFor(home),
    stdio: 'pipe',
  });
  const volumeName = await fill(client, size.mebibytes);
  const agents = ['node-1', 'node-2'].map((node) => ({
    pid: deployment.pidOf(node),
    mib: residentMib(deployment.pidOf(node)),
  }));
  const timeOf = (what: string): number => Number(readFileSync(join(home, what), 'utf8'));
  const samples = [];
  for (let run = 0; run < runs; run++) {
    const startedAtMs = Date.now();
    let move = create(kinds.VolumeMove.schema, { metadata: { name: `run-${run}` }, spec: { volumeName } });
    let growthMib = 0;
    await client.apply([move]);
    while (!isOver(move) || timeOf('started') < timeOf('stopped')) {
      await sleep(200);
      growthMib = Math.max(growthMib, ...agents.map(({ pid, mib }) => residentMib(pid) - mib));
      move = (await client.get(kinds.VolumeMove, `run-${run}`)) ?? move;
      if (move.status?.failure) throw new Error(move.status.failure);
    }
    const rate = (1000 * size.mebibytes) / (timeOf('stopped') - startedAtMs);
    samples.push({ pauseMs: timeOf('started') - timeOf('stopped'), growthMib, rate });
  }
  client.close();
  return samples;
}

/** Moves a volume of many files back and forth. The pause runs from the pod's SIGTERM to its successor's first line. */
export async function* measure(runs: number): AsyncIterable<Figure> {
  for (const size of CASES) {
    const samples = await withRig((rig) => measureMoves(rig, size, runs));
    const name = `Move of ${size.mebibytes} MiB, ${size.changedMebibytes} MiB changed`;
    yield { name: `${name}: pause`, unit: 'ms', samples: samples.map(({ pauseMs }) => pauseMs) };
    yield { name: `${name}: copying`, unit: 'MiB/s', samples: samples.map(({ rate }) => rate) };
    yield { name: `${name}: agent grew`, unit: 'MiB', samples: samples.map(({ growthMib }) => growthMib) };
  }
}
