import { execFileSync } from 'node:child_process';
import { randomFillSync } from 'node:crypto';
import { appendFileSync, mkdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { create } from '@bufbuild/protobuf';
import { sleep } from '../../libs/basics/async/wait.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { isMoveOver } from '../../libs/model/volumes/moves.ts';
import { startProcess } from '../../test/support/processes.ts';
import { type Figure, repeat } from '../figures.ts';
import { cpuMsOf, listChildren, residentMiB } from '../placement/usage.ts';
import type { Rig } from '../rig.ts';
import { type MoveCluster, startCluster } from './cluster.ts';

const WRITER = fileURLToPath(new URL('writer.js', import.meta.url));
const FILES_PER_FOLDER = 1_000;
const CHUNK_BYTES = 2 ** 20;
const POLL_MS = 100;

export interface DataSet {
  readonly name: string;
  readonly files: number;
  readonly fileBytes: number;
  readonly claimBytes: number;
  /** Otherwise the volume is a plain folder. */
  readonly images: boolean;
  /** Writes to the first file, which go on while it is being copied. */
  readonly writesPerSecond: number;
  readonly rsync: readonly string[];
}

interface Cost {
  readonly ms: number;
  readonly cpuMs: number;
}

const sum = (values: readonly number[]): number => values.reduce((all, each) => all + each, 0);
const writerArgs = (notes: string, tree: string, dataSet: DataSet): string[] => [
  WRITER,
  notes,
  join(tree, '0', '0'),
  `${dataSet.writesPerSecond}`,
];

function makeTree(tree: string, { files, fileBytes }: DataSet): void {
  const chunk = Buffer.alloc(Math.min(fileBytes, CHUNK_BYTES));
  for (let file = 0; file < files; file++) {
    const folder = join(tree, `${Math.floor(file / FILES_PER_FOLDER)}`);
    mkdirSync(folder, { recursive: true });
    for (let done = 0; done < fileBytes; done += chunk.length) {
      appendFileSync(join(folder, `${file}`), randomFillSync(chunk));
    }
  }
}

/** Times rsync on the bare disk, under the same writes. As for a move, the clock stops once the copy is synced. */
async function timeRsync({ home }: Rig, tree: string, dataSet: DataSet): Promise<Cost> {
  const copy = join(home, 'copy');
  execFileSync('sync', ['--file-system', home]);
  const writer = startProcess(process.execPath, writerArgs(home, tree, dataSet));
  try {
    const [startMs, cpuBefore] = [performance.now(), cpuMsOf(process.pid).children];
    execFileSync('rsync', [...dataSet.rsync, `${tree}/`, copy]);
    execFileSync('sync', ['--file-system', copy]);
    return { ms: performance.now() - startMs, cpuMs: cpuMsOf(process.pid).children - cpuBefore };
  } finally {
    await writer.stop();
    rmSync(copy, { recursive: true, force: true });
  }
}

/** From the request until the source is freed. The pause runs from the pod's SIGTERM to its successor's first line. */
async function timeMove({ client }: MoveCluster, notes: string, agents: ReadonlyMap<number, number>) {
  const noted = (name: string): number => Number(readFileSync(join(notes, name), 'utf8'));
  const cpuOf = (pids: Iterable<number>): number =>
    sum([...pids].map(cpuMsOf).map(({ own, children }) => own + children));
  const others = listChildren().flatMap(({ pid }) => (agents.has(pid) ? [] : pid));
  const [volume] = await client.list(kinds.PersistentVolume);
  const name = `run-${volume?.spec?.dataGeneration}`;
  let move = create(kinds.VolumeMove.schema, { metadata: { name }, spec: { volumeName: volume?.metadata?.name } });
  let growthMib = 0;
  execFileSync('sync', ['--file-system', notes]);
  const [startMs, agentsBefore, othersBefore] = [performance.now(), cpuOf(agents.keys()), cpuOf(others)];
  await client.apply([move]);
  while (!isMoveOver(move) || noted('started') < noted('stopped')) {
    await sleep(POLL_MS);
    growthMib = Math.max(growthMib, ...[...agents].map(([pid, mib]) => residentMiB(pid) - mib));
    move = (await client.get(kinds.VolumeMove, name)) ?? move;
    if (move.status?.failure) throw new Error(move.status.failure);
  }
  return {
    ms: performance.now() - startMs,
    // The stopped pod was a child of the source's agent, so its CPU time is subtracted.
    cpuMs: cpuOf(agents.keys()) - agentsBefore - noted('cpu'),
    othersCpuMs: cpuOf(others) - othersBefore,
    pauseMs: noted('started') - noted('stopped'),
    growthMib,
  };
}

/** Has rsync copy a tree, and then moves a volume that holds the same tree back and forth. */
export async function compareWithRsync(rig: Rig, dataSet: DataSet, runs: number): Promise<Figure[]> {
  const tree = join(rig.home, 'tree');
  makeTree(tree, dataSet);
  const copies = await repeat(runs, () => timeRsync(rig, tree, dataSet));

  const cluster = await startCluster(rig, { BERTH_VOLUME_IMAGES: dataSet.images ? 'auto' : 'off' });
  cluster.startSet('db', dataSet.claimBytes, {
    command: [process.execPath, ...writerArgs(rig.home, 'data/tree', dataSet)],
  });
  cluster.berth('exec', 'db-0', '--', 'sh', '-ec', `cp -r ${tree} data/new; mv data/new data/tree; sync -f data/`);
  rmSync(tree, { recursive: true });
  const pids = ['node-1', 'node-2'].map(cluster.deployment.pidOf);
  const agents = new Map(pids.map((pid) => [pid, residentMiB(pid)]));
  const moves = await repeat(runs, () => timeMove(cluster, rig.home, agents));

  const figure = (name: string, unit: string, samples: number[]): Figure => ({
    name: `${dataSet.name}: ${name}`,
    unit,
    samples,
  });
  const beside = (what: string, field: keyof Cost): Figure[] => [
    figure(
      `move, ${what}`,
      's',
      moves.map((each) => each[field] / 1000),
    ),
    figure(
      `rsync ${dataSet.rsync.join(' ')}, ${what}`,
      's',
      copies.map((each) => each[field] / 1000),
    ),
    figure(
      `move to rsync, ${what}`,
      '%',
      moves.map((each, run) => (100 * each[field]) / (copies[run]?.[field] ?? 0)),
    ),
  ];
  return [
    ...beside('time', 'ms'),
    ...beside('CPU', 'cpuMs'),
    figure(
      "other services' CPU",
      's',
      moves.map(({ othersCpuMs }) => othersCpuMs / 1000),
    ),
    figure(
      'pause',
      'ms',
      moves.map(({ pauseMs }) => pauseMs),
    ),
    figure(
      'an agent grew by',
      'MiB',
      moves.map(({ growthMib }) => growthMib),
    ),
  ];
}
