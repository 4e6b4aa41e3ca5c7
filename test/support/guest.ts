// An emulated machine on Debian's kernel, which `unpack_kernel` in .ci/helpers.sh caches.
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { runTool } from '../../services/agent/system/shell.ts';
import { startProcess } from './processes.ts';
import { projectRoot } from './programs.ts';
import { temporaryFolder } from './services.ts';

const KERNEL = join(projectRoot, '.cache', 'kernel');

const kernelVersion = async (): Promise<string> => (await readdir(join(KERNEL, 'lib/modules')))[0];

/** The files of these modules and of those that they need, in the order of loading. */
export async function moduleFilesOf(modules: readonly string[]): Promise<string[]> {
  const needed = await runTool([
    'modprobe',
    '-d',
    KERNEL,
    '-S',
    await kernelVersion(),
    '--show-depends',
    '-a',
    ...modules,
  ]);
  return [...new Set(needed.match(/(?<=^insmod )\S+/gm))];
}

/** Boots with the files in `root` and no network, and runs its /init. Resolves to the console's output. */
export async function bootGuest(root: string, qemuArgs: readonly string[]): Promise<string> {
  const initrd = join(await temporaryFolder(), 'initrd');
  await runTool(['sh', '-ec', 'cd "$0"; find . | busybox cpio -o -H newc >"$1"', root, initrd]);
  const guest = startProcess('qemu-system-x86_64', [
    ...'-accel tcg -nic none -nographic -no-reboot'.split(' '),
    ...['-kernel', join(KERNEL, 'boot', `vmlinuz-${await kernelVersion()}`), '-initrd', initrd],
    // The kernel's check of its timer fails when QEMU is short of CPU.
    ...['-append', 'console=ttyS0 quiet panic=-1 mitigations=off no_timer_check cryptomgr.notests'],
    ...qemuArgs,
  ]);
  onTestFinished(async () => void (await guest.stop('SIGKILL')));
  await guest.exited;
  return guest.output();
}
