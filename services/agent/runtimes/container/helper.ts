import { existsSync } from 'node:fs';
import type { ContainerCreateOptions, MountSettings } from 'dockerode';
import { createScope, untilAborted } from '../../../../libs/basics/async/wait.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { isWithin } from '../../system/paths.ts';
import { SYSTEM_PATH } from '../../system/shell.ts';
import { type ExecSession, KILLED, type RootOptions } from '../runtime.ts';
import { createContainer, type Engine, reasonOf, removeContainer, waitFor } from './engine/engine.ts';
import { attachSocket, inputTo, readOutput, splitOutput } from './engine/streams.ts';
import { findImage, pull } from './images/images.ts';
import { ensureSandboxImage } from './images/sandbox-image.ts';

/** On every helper, with the folder of the node that started it. */
const HELPER_LABEL = 'berth.helper';
/** Mounted read-only in a helper, so that it runs this machine's programs and needs no image of them. */
const SYSTEM_FOLDERS = ['/usr', '/bin', '/sbin', '/lib', '/lib64', '/nix', '/etc/alternatives', '/etc/ld.so.cache'];
/** For an engine that cannot run this machine's programs. */
export const TOOLS_IMAGE = 'docker.io/library/busybox:1.36';
const CAPABILITIES = [
  // To read, copy and remove the files of any user.
  ...['CHOWN', 'DAC_OVERRIDE', 'FOWNER', 'FSETID', 'MKNOD', 'SETFCAP'],
  // For rsync to confine itself to a volume.
  ...['SYS_CHROOT', 'SETUID', 'SETGID'],
  'KILL',
];

interface HelperOptions extends RootOptions {
  /** Runs the helper in the engine's own PID namespace. */
  readonly seesProcesses?: boolean;
}

async function ensureImage(engine: Engine, signal: AbortSignal): Promise<string> {
  const options = { signal, onProgress() {} };
  if (engine.runsHostPrograms) return ensureSandboxImage(engine, options);
  if (!(await findImage(engine, TOOLS_IMAGE))) await pull(engine, TOOLS_IMAGE, options);
  return TOOLS_IMAGE;
}

function helperConfig(
  engine: Engine,
  image: string,
  command: readonly string[],
  { folders, readOnlyFolders = [], stdin = false, seesProcesses }: HelperOptions,
): ContainerCreateOptions {
  const bind = (path: string, ReadOnly: boolean): MountSettings => ({
    Type: 'bind',
    Source: path,
    Target: path,
    ReadOnly,
  });
  const system = engine.runsHostPrograms ? SYSTEM_FOLDERS.filter((path) => existsSync(path)) : [];
  const readable = [...system, ...readOnlyFolders.filter((path) => !system.some((lent) => isWithin(lent, path)))];
  return {
    Image: image,
    Entrypoint: [...command],
    Env: [`PATH=${SYSTEM_PATH}`, 'LC_ALL=C', 'TMPDIR=/scratch'],
    User: '0:0',
    OpenStdin: stdin,
    StdinOnce: stdin,
    Labels: { [HELPER_LABEL]: engine.nodeFolder },
    HostConfig: {
      Mounts: [...readable.map((path) => bind(path, true)), ...folders.map((path) => bind(path, false))],
      // Some shells keep a here-document there.
      Tmpfs: { '/scratch': '' },
      NetworkMode: 'none',
      CapDrop: ['ALL'],
      CapAdd: CAPABILITIES,
      SecurityOpt: ['label=disable', 'no-new-privileges'],
      ...(seesProcesses && { PidMode: 'host' }),
      // Its output may be a volume's data.
      LogConfig: { Type: 'none', Config: {} },
    },
  };
}

const sweeps = new WeakMap<Engine, Promise<unknown>>();

/** A helper outlives an agent that is killed, and must not go on working beside the next one's. */
function removeEarlierHelpers(engine: Engine): Promise<unknown> {
  const sweep =
    sweeps.get(engine) ??
    engine.docker
      .listContainers({ all: true, filters: { label: [`${HELPER_LABEL}=${engine.nodeFolder}`] } })
      .then((found) => Promise.all(found.map(({ Id }) => removeContainer(engine, Id))));
  sweeps.set(engine, sweep);
  sweep.catch(() => sweeps.delete(engine));
  return sweep;
}

/**
 * Runs a program as the engine's root, in a short-lived container that has no network and can write only to `folders`.
 * The container is gone when `exitCode` resolves.
 */
export async function runHelper(
  engine: Engine,
  command: readonly string[],
  options: HelperOptions,
): Promise<ExecSession> {
  const scope = createScope(engine.closing);
  const stop = (): void => scope.abort();
  options.signal.addEventListener('abort', stop);
  let id: string | undefined;

  async function cleanUp(): Promise<void> {
    options.signal.removeEventListener('abort', stop);
    stop();
    // One that cannot be removed now is left to the next agent.
    if (id) await removeContainer(engine, id).catch(() => {});
  }

  try {
    options.signal.throwIfAborted();
    await removeEarlierHelpers(engine);
    const config = helperConfig(engine, await ensureImage(engine, scope.signal), command, options);
    id = await createContainer(engine, '', config);
    const container = engine.docker.getContainer(id);
    const socket = await attachSocket(engine, id, options.stdin ?? false, scope.signal);
    const { stdout, stderr, ended } = splitOutput(readOutput(socket, true), scope.signal);
    await container.start();
    const exited = ended.then(() => waitFor(engine, container.id, scope.signal));
    const exitCode = Promise.race([exited, untilAborted(scope.signal).then(() => KILLED)])
      .catch(() => KILLED)
      .finally(cleanUp);
    return { stdin: options.stdin ? inputTo(socket) : undefined, stdout, stderr, resize() {}, exitCode };
  } catch (cause) {
    await cleanUp();
    const message = `cannot run ${command[0]} through the container engine: ${reasonOf(cause)}`;
    throw new BerthError('FailedPrecondition', message, { cause });
  }
}
