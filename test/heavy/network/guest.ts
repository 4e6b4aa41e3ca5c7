import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { findProgram, runTool, SYSTEM_PATH } from '../../../services/agent/system/shell.ts';
import { bootGuest, moduleFilesOf } from '../../support/guest.ts';
import { temporaryFolder } from '../../support/services.ts';

export interface Guest {
  readonly modules: readonly string[];
  /** This machine's, beside busybox. They are in /tools. */
  readonly programs: readonly string[];
  /** By name. They are in the script's working folder. */
  readonly files: Readonly<Record<string, string>>;
  readonly script: string;
}

/** Runs a shell script on Debian's kernel, in a virtual machine with no disk and no network. Resolves to its output. */
export async function runInGuest({ modules, programs, files, script }: Guest): Promise<string> {
  const [root, moduleFiles] = await Promise.all([temporaryFolder(), moduleFilesOf(modules)]);
  const tools = programs.map((program) => findProgram(program, SYSTEM_PATH) ?? program);
  const libraries = [...new Set((await runTool(['ldd', ...tools])).match(/\/\S+(?= \()/g))];
  await runTool(['install', '-D', '-t', join(root, 'tools'), '/bin/busybox', ...tools]);
  await runTool(['cp', '--parents', '--dereference', ...libraries, ...moduleFiles, root]);
  // A module for an instruction set that the emulated processor lacks fails to load, and another stands in.
  const init = `#!/tools/busybox sh
/tools/busybox mkdir -p /bin /proc /sys /var/run; /tools/busybox --install -s /bin
mount -t proc proc /proc; mount -t devtmpfs dev /dev
for module in ${moduleFiles.join(' ')}; do insmod $module 2>/dev/null; done
sh -e /script; echo "guest exited with $?"
reboot -f
`;
  for (const [name, text] of Object.entries({ ...files, init, script })) {
    await writeFile(join(root, name), text, { mode: 0o700 });
  }
  return bootGuest(root, ['-m', '256']);
}
