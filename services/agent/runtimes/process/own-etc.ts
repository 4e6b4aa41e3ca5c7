import { existsSync } from 'node:fs';
import { chmod, mkdir, readdir, readFile, readlink, symlink, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { readIfPresent } from '../../../../libs/basics/files/private-files.ts';
import { type BindMount, StartError } from '../runtime.ts';

/** Where a run with an /etc of its own sees the machine's. It is as deep as /etc, so relative links still hold. */
export const MACHINE_ETC = '/berth-etc';
/** The C library asks this daemon before it reads any file, and the daemon answers for the machine. */
const NSCD_FOLDER = '/var/run/nscd';

/** By name in /etc. */
export type EtcFiles = Readonly<Record<string, string>>;

/** The pod's name files, and what makes look-ups use them where the machine asks systemd-resolved or Avahi first. */
export async function resolverFiles(nameFiles: readonly BindMount[]): Promise<EtcFiles> {
  if (nameFiles.length === 0) return {};
  const others = (await readIfPresent('/etc/nsswitch.conf'))?.toString().replace(/^\s*hosts:.*\n?/gm, '');
  const read = async ({ hostPath, mountPath }: BindMount) => [basename(mountPath), await readFile(hostPath, 'utf8')];
  return {
    ...Object.fromEntries(await Promise.all(nameFiles.map(read))),
    ...(others !== undefined && { 'nsswitch.conf': `hosts: files dns\n${others}` }),
  };
}

/** An empty folder that only root may enter, to cover `mountPath` with. */
export async function blankOver(mountPath: string, folder: string): Promise<BindMount> {
  const hostPath = join(folder, 'blank');
  await mkdir(hostPath, { mode: 0o700, recursive: true });
  return { hostPath, mountPath, readOnly: true };
}

export async function hideNscd(folder: string): Promise<BindMount[]> {
  return existsSync(NSCD_FOLDER) ? [await blankOver(NSCD_FOLDER, folder)] : [];
}

/** Returns the folder that has them. Any user may read it, whatever the agent's umask. */
async function writeFiles(files: EtcFiles, folder: string): Promise<string> {
  const etc = join(folder, 'etc');
  await mkdir(etc);
  await chmod(etc, 0o755);
  for (const [name, text] of Object.entries(files)) {
    await writeFile(join(etc, name), text);
    await chmod(join(etc, name), 0o644);
  }
  return etc;
}

/** Mounts each file over the machine's. The kernel drops such a mount when the machine's file is replaced. */
export async function overMachineEtc(files: EtcFiles, folder: string): Promise<BindMount[]> {
  const etc = await writeFiles(files, folder);
  const bindings = Object.keys(files).map((name) => ({
    hostPath: join(etc, name),
    mountPath: join('/etc', name),
    readOnly: true,
  }));
  const absent = bindings.find(({ mountPath }) => !existsSync(mountPath));
  if (absent === undefined) return bindings;
  throw new StartError('CreateContainerConfigError', `the node has no ${absent.mountPath} to mount the pod's over`);
}

/**
 * A read-only /etc that has `files`, and a link to each of the machine's other entries. It holds when the machine's
 * resolv.conf or passwd is replaced, as they often are.
 */
export async function ownEtc(files: EtcFiles, folder: string): Promise<BindMount[]> {
  const etc = await writeFiles(files, folder);
  const others = (await readdir('/etc', { withFileTypes: true })).filter(({ name }) => !Object.hasOwn(files, name));
  await Promise.all(
    others.map(async (entry) => {
      // A link is copied, since programs take the time zone's name from the target of /etc/localtime.
      const target = entry.isSymbolicLink() ? await readlink(join('/etc', entry.name)) : join(MACHINE_ETC, entry.name);
      await symlink(target, join(etc, entry.name));
    }),
  );
  return [
    { hostPath: '/etc', mountPath: MACHINE_ETC, readOnly: false },
    { hostPath: etc, mountPath: '/etc', readOnly: true },
  ];
}
