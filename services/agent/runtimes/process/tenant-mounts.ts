import { chmod, mkdir, readFile, realpath, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { shellQuote } from '../../../../libs/basics/text/shell-quote.ts';
import { isSystemPath } from '../../../../libs/decisions/admission/confinement.ts';
import { isWithin } from '../../system/paths.ts';
import { type Launch, StartError } from '../runtime.ts';
import type { HostCapabilities } from './host.ts';
import type { BindMount } from './mount-namespace.ts';

const WRITABLE_BY_OTHERS = 0o022;

function refuse(message: string): never {
  throw new StartError('NotConfined', message, { final: true });
}

/** Root follows this path when it mounts, so no one else may be able to redirect it. */
async function checkMountPath(mountPath: string, berthHome: string): Promise<void> {
  for (let path = mountPath; path !== '/'; path = dirname(path)) {
    const stats = await stat(path).catch(() => undefined);
    if (stats === undefined) continue;
    const real = await realpath(path);
    const open = path !== mountPath && (stats.uid !== 0 || (stats.mode & WRITABLE_BY_OTHERS) !== 0);
    const coversHome = path === mountPath && isWithin(real, berthHome);
    if (open || coversHome || isSystemPath(real)) refuse(`on this node a tenant's volume cannot be at ${mountPath}`);
  }
}

/** The machine's own file with one more line, since programs such as initdb and ssh refuse a user without a name. */
async function withLine(path: string, line: string, folder: string): Promise<BindMount> {
  const hostPath = join(folder, path.replaceAll('/', '.'));
  await writeFile(hostPath, `${(await readFile(path, 'utf8')).trimEnd()}\n${line}\n`);
  await chmod(hostPath, 0o644);
  return { hostPath, mountPath: path, readOnly: true };
}

/** What a tenant's host process sees beside its volumes: a name for its user, and nothing of Berth's home. */
export async function tenantBindings(
  launch: Launch,
  folder: string,
  host: HostCapabilities,
  home: string,
): Promise<BindMount[]> {
  const user = launch.pod.config.tenantUser;
  if (host.cannotIsolate) refuse(`this node cannot isolate a tenant's host process: ${host.cannotIsolate}`);
  const berthHome = await realpath(host.berthHome);
  await Promise.all(launch.mounts.map(({ mountPath }) => checkMountPath(mountPath, berthHome)));
  const blank = join(folder, 'blank');
  await mkdir(blank, { mode: 0o700 });
  return [
    { hostPath: blank, mountPath: berthHome, readOnly: true },
    await withLine('/etc/passwd', `tenant:x:${user}:${user}::${home}:/bin/sh`, folder),
    await withLine('/etc/group', `tenant:x:${user}:`, folder),
  ];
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
  // What it leaves in the machine's /tmp is then closed to other tenants.
  return ['umask 077', ...links, `cd ${shellQuote(workingDirectory)}`].join(' && ');
}
