import { execFile, spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { sleep } from '../../../../libs/basics/async/wait.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { bootId } from '../../../../libs/basics/process/process-lock.ts';
import { delegatedLeaf } from '../../runtimes/process/cgroup-parent.ts';
import { shimIsAlive } from '../../runtimes/process/shim.ts';
import { findProgram, SH, SYSTEM_PATH } from '../../system/shell.ts';
import { KILL_RUNS, STOP_VOLUME, WATCHDOG } from './watchdog-script.ts';

const PROGRAMS = ['awk', 'blockdev', 'grep', 'losetup', 'sed', 'xfs_io'];
const ENVIRONMENT = { PATH: SYSTEM_PATH, LC_ALL: 'C' };
const CHANGE_WAIT = { tries: 300, periodMs: 10 };
const NO_MARKS = '-';

/** What it takes to stop a volume's writers. */
export interface StopTarget {
  readonly id: string;
  readonly block: boolean;
  /** A block volume's image, or else the file system's mount point. */
  readonly path: string;
  /** Of the runs of the pods that have it. See `Instance.mark`. */
  readonly marks: readonly string[];
}

export interface ArmedLease extends StopTarget {
  readonly generation: number;
  /** On the clock of `bootClockMs`. */
  readonly deadlineMs: number;
}

/** A process outside the agent that stops a volume's writers when their lease runs out. One serves a node. */
export interface Watchdog {
  /** By volume. At first, those that the last agent left. */
  readonly leases: ReadonlyMap<string, ArmedLease>;
  /** With none left, the process ends. */
  replace(leases: readonly ArmedLease[]): void;
  isRunning(): boolean;
  start(onExit: () => void): Promise<void>;
  /** Does now what the watchdog does at a deadline. */
  stop(target: StopTarget): Promise<void>;
  /** Whether the volume may have been made to refuse writes, since `clearStopped`. */
  isStopped(id: string): boolean;
  stoppedIds(): string[];
  clearStopped(id: string): void;
}

/** In memory, so that a renewal needs no disk, and no lease outlasts a boot. */
export function watchdogFolderOf(nodeFolder: string): string {
  return `/run/berth-leases-${createHash('sha256').update(`${bootId()} ${nodeFolder}`).digest('hex').slice(0, 32)}`;
}

/**
 * A watchdog that is started in a container ends with it. Docker, Podman and Kubernetes all mount /etc/hosts into one.
 * /.dockerenv is no sign, since a virtual machine that was made from an image has it too.
 */
export function isInContainer(mounts = readFileSync('/proc/self/mounts', 'utf8')): boolean {
  return /^\S+ \/etc\/hosts /m.test(mounts);
}

const kindOf = ({ block }: StopTarget): string => (block ? 'block' : 'files');
const joinMarks = (marks: readonly string[]): string => marks.join() || NO_MARKS;

function lineOf(lease: ArmedLease): string {
  const { deadlineMs, id, generation, marks, path } = lease;
  return `${Math.floor(deadlineMs / 10)} ${id} ${generation} ${kindOf(lease)} ${joinMarks(marks)} ${path}\n`;
}

function readLeases(folder: string): ArmedLease[] {
  const file = join(folder, 'leases');
  const lines = existsSync(file) ? readFileSync(file, 'utf8').split('\n').filter(Boolean) : [];
  return lines.map((line) => {
    const [deadline, id = '', generation, kind, marks = '', ...path] = line.split(' ');
    const target = {
      id,
      block: kind === 'block',
      path: path.join(' '),
      marks: marks === NO_MARKS ? [] : marks.split(','),
    };
    return { ...target, generation: Number(generation), deadlineMs: 10 * Number(deadline) };
  });
}

async function runScript(cwd: string, script: string, ...args: string[]): Promise<void> {
  await promisify(execFile)(SH, ['-c', script, 'berth-fence', ...args], { cwd, env: ENVIRONMENT });
}

async function becomes(condition: () => boolean): Promise<boolean> {
  for (let tries = 0; tries < CHANGE_WAIT.tries && !condition(); tries++) await sleep(CHANGE_WAIT.periodMs);
  return condition();
}

/** `podCgroup` is the cgroup that pods are kept in, apart from the agent's. */
export function openWatchdog(nodeFolder: string, podCgroup = ''): Watchdog {
  const folder = watchdogFolderOf(nodeFolder);
  const file = join(folder, 'leases');
  const leases = new Map(readLeases(folder).map((lease) => [lease.id, lease]));
  const stoppedFile = (id: string): string => join(folder, `${id}.stopped`);
  const makeFolder = (): void => void mkdirSync(folder, { recursive: true, mode: 0o700 });
  const isRunning = (): boolean => shimIsAlive(folder);

  return {
    leases,
    isRunning,
    replace(next) {
      if (next.length > 0) {
        makeFolder();
        writeFileSync(
          `${file}.new`,
          next
            .toSorted((a, b) => a.deadlineMs - b.deadlineMs)
            .map(lineOf)
            .join(''),
        );
        renameSync(`${file}.new`, file);
      } else if (leases.size > 0) rmSync(file, { force: true });
      leases.clear();
      for (const lease of next) leases.set(lease.id, lease);
    },
    async start(onExit) {
      const missing = PROGRAMS.find((name) => !findProgram(name, SYSTEM_PATH));
      if (missing) refuse(`${missing} is not installed`);
      const args = ['-c', WATCHDOG, 'berth-watchdog', (await delegatedLeaf(podCgroup)) ?? ''];
      const child = spawn(SH, args, { cwd: folder, env: ENVIRONMENT, detached: true, stdio: 'ignore' });
      child
        .on('exit', onExit)
        .on('error', () => {})
        .unref();
      if (!(await becomes(isRunning))) refuse('its shell did not start');
    },
    async stop(target) {
      makeFolder();
      await runScript(folder, STOP_VOLUME, target.id, kindOf(target), target.path, joinMarks(target.marks));
    },
    isStopped: (id) => existsSync(stoppedFile(id)),
    stoppedIds: () =>
      (existsSync(folder) ? readdirSync(folder) : []).flatMap((name) => /^(.+)\.stopped$/.exec(name)?.[1] ?? []),
    clearStopped: (id) => rmSync(stoppedFile(id), { force: true }),
  };
}

/** For a node whose pods have been stopped. A run that its engine did not stop is killed, since nothing else would. */
export async function endWatchdog(nodeFolder: string): Promise<void> {
  const folder = watchdogFolderOf(nodeFolder);
  if (!existsSync(folder)) return;
  await runScript(folder, KILL_RUNS, joinMarks(readLeases(folder).flatMap(({ marks }) => marks)));
  await rm(join(folder, 'leases'), { force: true });
  await becomes(() => !shimIsAlive(folder));
  await rm(folder, { recursive: true, force: true });
}
