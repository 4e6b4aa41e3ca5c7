import { chmod, mkdir, readdir, readlink, realpath, stat, symlink, writeFile } from 'node:fs/promises';
import { basename, dirname, join, relative } from 'node:path';
import { errnoOf } from '../../../../libs/basics/errors/berth-error.ts';
import { shellQuote } from '../../../../libs/basics/text/shell-quote.ts';
import { isWithin } from '../../system/paths.ts';
import { before, IS_ROOT, runTool } from '../../system/shell.ts';
import { makeInside } from '../../system/volume-paths.ts';
import { type BindMount, StartError } from '../runtime.ts';

const USER_NAMESPACE = IS_ROOT ? [] : ['--map-current-user', '--keep-caps'];
/** The machine's mounts and unmounts reach the pod, and the pod's never reach the machine. */
const UNSHARE = ['unshare', '--mount', '--propagation', 'slave', ...USER_NAMESPACE];
/** Without root, the right to mount is borrowed from a user namespace, and given back before the command runs. */
const DROP_CAPABILITIES = IS_ROOT ? [] : ['setpriv', '--inh-caps=-all', '--ambient-caps=-all', '--'];
/** Without root, a mount may not shed a flag that its source has, and these two are common. */
const READ_ONLY = IS_ROOT ? 'rbind,ro' : 'rbind,ro,nosuid,nodev';
const SHADOW_MAX_ENTRIES = 2_000;

/** The part of a path that exists, with links resolved, and the whole path continued from it. */
async function locate(path: string): Promise<{ existing: string; whole: string }> {
  try {
    const existing = await realpath(path);
    return { existing, whole: existing };
  } catch (error) {
    if (errnoOf(error) !== 'ENOENT') throw error;
    const { existing, whole } = await locate(dirname(path));
    return { existing, whole: join(whole, basename(path)) };
  }
}

/** Fills `shadow` with a mount point or link for everything in `folder`. Returns the paths to bind over them. */
async function fillShadow(folder: string, shadow: string): Promise<string[]> {
  const entries = await readdir(folder, { withFileTypes: true });
  if (entries.length > SHADOW_MAX_ENTRIES) {
    const advice = 'create the mountPath on the node, or choose another';
    const message = `${folder} has too many entries to add a mount point to; ${advice}`;
    throw new StartError('CreateContainerError', message, { refused: true });
  }
  await mkdir(shadow, { recursive: true });
  await chmod(shadow, (await stat(folder)).mode | 0o700);
  await Promise.all(
    entries.map(async (entry) => {
      const copy = join(shadow, entry.name);
      if (entry.isSymbolicLink()) await symlink(await readlink(join(folder, entry.name)), copy);
      else await (entry.isDirectory() ? mkdir(copy) : writeFile(copy, ''));
    }),
  );
  return entries.filter((entry) => !entry.isSymbolicLink()).map(({ name }) => join(folder, name));
}

/** Arguments that run the script `mount` in a new namespace, and then the command that follows them under `root`. */
function inNamespace(mount: string, root: string): string[] {
  return [...UNSHARE, ...before(mount), 'chroot', root, ...DROP_CAPABILITIES];
}

function fstabLine(source: string, target: string, options: string): string {
  const field = (path: string): string =>
    path.replace(/[ \t\n\r\\]/g, (character) => `\\${character.charCodeAt(0).toString(8).padStart(3, '0')}`);
  return `${field(source)} ${field(target)} none ${options} 0 0\n`;
}

/**
 * Prepares a mount namespace with each volume at its mountPath, and returns the arguments that enter it. A mount needs
 * a mount point, and really creating /data or /etc/shop would litter the machine. So in this namespace alone, the
 * nearest existing folder is covered by a shadow folder, which has the new mount point and everything that the real one
 * has. One `mount` process does it all, from a table.
 */
export async function prepareMountNamespace(folder: string, bindings: readonly BindMount[]): Promise<string[]> {
  const root = join(folder, 'root');
  const located = await Promise.all(bindings.map(async (each) => ({ ...each, ...(await locate(each.mountPath)) })));
  located.sort((a, b) => a.whole.length - b.whole.length);
  const shadows = new Map<string, { path: string; entries: string[] }>();

  for (const [index, { hostPath, existing, whole }] of located.entries()) {
    const missing = { folderMode: 0o755, endsInFile: !(await stat(hostPath)).isDirectory() };
    const outer = located.slice(0, index).findLast((other) => isWithin(other.whole, whole));
    if (outer) await makeInside(outer.hostPath, relative(outer.whole, whole), missing);
    else if (existing !== whole) {
      const path = shadows.get(existing)?.path ?? join(folder, `stand-in.${shadows.size}`);
      if (!shadows.has(existing)) shadows.set(existing, { path, entries: await fillShadow(existing, path) });
      await makeInside(path, relative(existing, whole), missing);
    }
  }

  const table = shadows.has('/') ? [] : [fstabLine('/', root, 'rbind')];
  for (const [real, { path, entries }] of [...shadows].sort(([a], [b]) => a.length - b.length)) {
    table.push(fstabLine(path, join(root, real), 'bind'));
    // An entry may be deleted before it is bound.
    table.push(...entries.map((entry) => fstabLine(entry, join(root, entry), 'rbind,nofail')));
  }
  for (const { hostPath, whole, readOnly } of located) {
    table.push(fstabLine(hostPath, join(root, whole), readOnly ? READ_ONLY : 'rbind'));
  }
  const fstab = join(folder, 'fstab');
  await Promise.all([mkdir(root), writeFile(fstab, table.join(''))]);
  return inNamespace(`mount --no-mtab --all --fstab ${shellQuote(fstab)}`, root);
}

/** Fails, with the reason, where the agent may not make a mount namespace. */
export async function tryMountNamespace(folder: string): Promise<void> {
  const mount = `mount --no-mtab -o ${READ_ONLY} ${shellQuote(folder)} ${shellQuote(folder)}`;
  await runTool([...inNamespace(mount, '/'), 'true']);
}
