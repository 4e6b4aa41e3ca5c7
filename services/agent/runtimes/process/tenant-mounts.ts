import { readFile, realpath, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { shellQuote } from '../../../../libs/basics/text/shell-quote.ts';
import { isSystemPath } from '../../../../libs/decisions/admission/confinement.ts';
import { isWithin } from '../../system/paths.ts';
import { type BindMount, type Launch, StartError } from '../runtime.ts';
import type { HostCapabilities } from './host.ts';
import { blankOver, type EtcFiles, MACHINE_ETC } from './own-etc.ts';
import { temporaryFolders } from './temporary-folders.ts';

const WRITABLE_BY_OTHERS = 0o022;

function refuse(message: string): never {
  throw new StartError('NotConfined', message, { final: true });
}

/** Root follows this path when it mounts, so no one else may be able to redirect it. */
async function checkMountPath(mountPath: string, berthHome: string): Promise<void> {
  if (isWithin(MACHINE_ETC, mountPath)) refuse(`a tenant's volume cannot be at ${mountPath}`);
  for (let path = mountPath; path !== '/'; path = dirname(path)) {
    const stats = await stat(path).catch(() => undefined);
    if (stats === undefined) continue;
    const real = await realpath(path);
    const open = path !== mountPath && (stats.uid !== 0 || (stats.mode & WRITABLE_BY_OTHERS) !== 0);
    const coversHome = path === mountPath && isWithin(real, berthHome);
    if (open || coversHome || isSystemPath(real)) refuse(`on this node a tenant's volume cannot be at ${mountPath}`);
  }
}

/** The machine's own files with one more line, since programs such as initdb and ssh refuse a user without a name. */
export async function tenantAccounts(user: number, home: string): Promise<EtcFiles> {
  const withLine = async (path: string, line: string) => `${(await readFile(path, 'utf8')).trimEnd()}\n${line}\n`;
  return {
    passwd: await withLine('/etc/passwd', `tenant:x:${user}:${user}::${home}:/bin/sh`),
    group: await withLine('/etc/group', `tenant:x:${user}:`),
  };
}

/** What a tenant's host process sees beside its volumes: its pod's temporary folders, and nothing of Berth's home. */
export async function tenantBindings(launch: Launch, folder: string, host: HostCapabilities): Promise<BindMount[]> {
  if (host.cannotIsolate) refuse(`this node cannot isolate a tenant's host process: ${host.cannotIsolate}`);
  const berthHome = await realpath(host.berthHome);
  await Promise.all(launch.mounts.map(({ mountPath }) => checkMountPath(mountPath, berthHome)));
  const { own, kept } = await temporaryFolders(launch.pod);
  const holdsHome = ({ mountPath }: BindMount): boolean => isWithin(mountPath, berthHome);
  // A home in a temporary folder is hidden already, and a mount point for it would lie where the tenant writes.
  const isHidden = own.some(holdsHome) && !kept.some(holdsHome);
  return [...own, ...kept, ...(isHidden ? [] : [await blankOver(berthHome, folder)])];
}

/**
 * What the agent does for other pods before they start, as a script for the tenant's own user to run: root must not
 * follow paths in a folder where an earlier run may have left links.
 */
export function tenantSetup({ mounts }: Launch, home: string, workingDirectory: string): string {
  const links = mounts.map(({ mountPath }) => {
    const path = join(home, mountPath).replace(/\/$/, '');
    const link = `mkdir -p ${shellQuote(dirname(path))} && ln -s ${shellQuote(mountPath)} ${shellQuote(path)}`;
    return `{ [ -L ${shellQuote(path)} ] || { ${link}; } 2>/dev/null || :; }`;
  });
  // What it leaves in any other folder that all may write in is then closed to other tenants.
  return ['umask 077', ...links, `cd ${shellQuote(workingDirectory)}`].join(' && ');
}
