import { text } from 'node:stream/consumers';
import { errnoOf } from '../../../libs/basics/errors/berth-error.ts';
import { trimmedLines } from '../../../libs/basics/text/trim.ts';
import type { Runtime, Runtimes } from '../runtimes/runtime.ts';
import { removeFolder } from './paths.ts';
import { IS_ROOT } from './shell.ts';

export type RunAsRoot = NonNullable<Runtime['runAsRoot']>;

/** What a node needs in order to reach the files that its containers own. */
export interface RootAccess {
  readonly runtimes: Runtimes;
  readonly signal: AbortSignal;
}

/**
 * Containers write as root, or as any user, even when the agent is an ordinary one. Such an agent has its engine work
 * on their files. Undefined for an agent that is root itself, or has no engine.
 */
export function engineRootOf(runtimes: Runtimes): RunAsRoot | undefined {
  return IS_ROOT ? undefined : runtimes.get('container')?.runAsRoot;
}

export const isDenied = (error: unknown): boolean => errnoOf(error) === 'EACCES' || errnoOf(error) === 'EPERM';

/** The output of a shell script that the engine runs as root, with `folder` as $1. Fails with its first error line. */
export async function scriptAsRoot(
  run: RunAsRoot,
  script: string,
  [folder, ...args]: readonly [string, ...string[]],
  signal: AbortSignal,
): Promise<string> {
  const session = await run(['sh', '-ec', script, 'sh', folder, ...args], { folders: [folder], signal });
  const [output, stderr, code] = await Promise.all([text(session.stdout), text(session.stderr), session.exitCode]);
  if (code !== 0) throw new Error(trimmedLines(stderr)[0] ?? `a helper container exited with code ${code}`);
  return output;
}

/** Does `work`. If the agent is denied that, and has an engine, does `asRoot` in its place. */
export async function unlessDenied<Value>(
  { runtimes, signal }: RootAccess,
  work: () => Promise<Value>,
  asRoot: (script: (text: string, ...args: [folder: string, ...string[]]) => Promise<string>) => Promise<Value>,
): Promise<Value> {
  try {
    return await work();
  } catch (error) {
    const run = engineRootOf(runtimes);
    if (run === undefined || !isDenied(error)) throw error;
    return asRoot((script, ...args) => scriptAsRoot(run, script, args, signal));
  }
}

/** Removes a folder that containers may have written in. */
export async function removeWritten({ runtimes, signal }: RootAccess, folder: string): Promise<void> {
  await removeFolder(folder).catch(async (error) => {
    const run = engineRootOf(runtimes);
    if (run === undefined) throw error;
    await scriptAsRoot(run, 'find "$1" -xdev -mindepth 1 -delete', [folder], signal);
    await removeFolder(folder);
  });
}

/** The nodes of one process share its user and its engine, so any of them will do. */
const nodes = new Set<RootAccess>();

/** Lets file tools use this node's engine, until the node closes. */
export function shareEngineOf(node: RootAccess): void {
  nodes.add(node);
  node.signal.addEventListener('abort', () => nodes.delete(node));
}

const nodeWithEngine = (): RootAccess | undefined => [...nodes].find(({ runtimes }) => runtimes.has('container'));

/** The engine's root, for an agent that lacks its own. A rootless engine will not do, since it maps user ids. */
export function borrowedRoot(): RunAsRoot | undefined {
  const runtimes = nodeWithEngine()?.runtimes;
  return runtimes?.get('container')?.isMachineRoot ? engineRootOf(runtimes) : undefined;
}

/** Removes a volume's folder, whoever owns what is in it. */
export function removeData(folder: string): Promise<void> {
  const node = nodeWithEngine();
  return node ? removeWritten(node, folder) : removeFolder(folder);
}
