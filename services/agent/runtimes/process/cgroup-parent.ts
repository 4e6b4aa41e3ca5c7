import { createHash, randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { access, constants, mkdir, readFile, writeFile } from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';
import { readIfPresent } from '../../../../libs/basics/files/private-files.ts';
import { ignoring, succeeds } from '../../system/catching.ts';
import { runTool, SH } from '../../system/shell.ts';
import {
  type Cgroup,
  childOf,
  createCgroup,
  handOutControllers,
  joinScript,
  NODE_PREFIX,
  pidsIn,
  removeCgroup,
} from './cgroups.ts';

/** Where the processes of a delegated cgroup are moved to. */
const LEAF = 'init';

/** The contents of /proc/self/mountinfo and /proc/self/cgroup. */
interface CgroupLayout {
  readonly mounts: string;
  readonly membership: string;
}

/** Undefined on a system without cgroups. */
export async function readCgroupLayout(): Promise<CgroupLayout | undefined> {
  const [mounts, membership] = await Promise.all(
    ['mountinfo', 'cgroup'].map((file) => readIfPresent(`/proc/self/${file}`)),
  );
  return mounts && membership && { mounts: mounts.toString(), membership: membership.toString() };
}

const isWritable = (folder: string): Promise<boolean> => succeeds(access(folder, constants.W_OK));

/** The agent's own cgroup for a version 1 controller, or for "" in version 2, and where that hierarchy is mounted. */
function ownCgroup({ mounts, membership }: CgroupLayout, controller: string): { top: string; own: string } | undefined {
  const [, , path] =
    membership
      .split('\n')
      .map((line) => /^\d+:([^:]*):(.*)$/.exec(line) ?? [])
      .find(([, controllers]) => controllers?.split(',').includes(controller)) ?? [];
  for (const line of mounts.split('\n')) {
    const [, root = '', top = '', type, options = ''] =
      /^(?:\S+ ){3}(\S+) (\S+) .* - (\S+) \S+ (\S+)$/.exec(line) ?? [];
    const matches =
      controller === '' ? type === 'cgroup2' : type === 'cgroup' && options.split(',').includes(controller);
    const below = path && relative(root, path);
    if (matches && below !== undefined && !below.startsWith('..')) return { top, own: join(top, below) };
  }
  return undefined;
}

/** In version 2 a cgroup with processes cannot hand controllers to its children, so those move to a child first. */
async function takeDelegated(folder: string): Promise<Cgroup | undefined> {
  const offered = (await readFile(join(folder, 'cgroup.controllers'), 'utf8')).split(/\s+/);
  if (!offered.includes('memory')) return undefined;
  const cgroup: Cgroup = { version: 2, memory: folder, ...(offered.includes('cpu') && { cpu: folder }) };
  await mkdir(join(folder, LEAF), { recursive: true });
  for (const pid of await pidsIn(cgroup)) {
    await writeFile(join(folder, LEAF, 'cgroup.procs'), String(pid)).catch(ignoring('ESRCH'));
  }
  await handOutControllers(cgroup);
  return cgroup;
}

/**
 * With none delegated, runs go under the nearest cgroup above the agent's that already hands out controllers. The
 * agent's own cannot be made to: whatever started the agent there could then not start it again.
 */
async function delegatingAncestor({ top, own }: { top: string; own: string }): Promise<Cgroup | undefined> {
  let memoryOnly: Cgroup | undefined;
  for (let folder = own; folder.startsWith(top) && folder !== '/'; folder = dirname(folder)) {
    const controllers = String(await readIfPresent(join(folder, 'cgroup.subtree_control'))).split(/\s+/);
    if (!controllers.includes('memory') || !(await isWritable(folder))) continue;
    if (controllers.includes('cpu')) return { version: 2, memory: folder, cpu: folder };
    memoryOnly ??= { version: 2, memory: folder };
  }
  return memoryOnly;
}

/** `delegated` is a version 2 cgroup for the agent to manage, as a path from the top of the hierarchy. */
export async function chooseParent(layout: CgroupLayout, delegated = ''): Promise<Cgroup | undefined> {
  const [memory, cpu, cpuacct] = await Promise.all(
    ['memory', 'cpu', 'cpuacct'].map(async (controller) => {
      const folder = ownCgroup(layout, controller)?.own;
      return folder && (await isWritable(folder)) ? folder : undefined;
    }),
  );
  if (memory) return { version: 1, memory, cpu, cpuacct };
  const unified = ownCgroup(layout, '');
  if (unified === undefined) return undefined;
  if (delegated === '') return delegatingAncestor(unified);
  const folder = join(unified.top, delegated);
  if (!existsSync(folder)) throw new Error(`--pod-cgroup names ${folder}, which does not exist`);
  return takeDelegated(folder);
}

/** The folder in which a process may sit beside the pods of a delegated cgroup. Undefined if there is none. */
export async function delegatedLeaf(delegated: string): Promise<string | undefined> {
  const layout = delegated === '' ? undefined : await readCgroupLayout();
  const unified = layout && ownCgroup(layout, '');
  return unified && join(unified.top, delegated, LEAF);
}

/** The cgroup for the runs of the node in `folder`, once a trial has shown that a process can be put there. Fails with the reason. */
export async function findCgroupParent(folder: string, delegated?: string): Promise<Cgroup> {
  const layout = await readCgroupLayout();
  if (layout === undefined) throw new Error('this system has no cgroups');
  const parent = await chooseParent(layout, delegated);
  if (parent === undefined) throw new Error('the agent may not create a cgroup with the memory controller');
  const node = childOf(parent, NODE_PREFIX + createHash('sha256').update(folder).digest('hex').slice(0, 16));
  const trial = childOf(node, randomUUID());
  try {
    await createCgroup(trial);
    await runTool([SH, '-c', joinScript(trial)]);
  } finally {
    await removeCgroup(trial);
  }
  return node;
}
