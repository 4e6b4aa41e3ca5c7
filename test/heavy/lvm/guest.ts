import { copyFile, truncate, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { bootGuest, moduleFilesOf } from '../../support/guest.ts';
import { temporaryFolder } from '../../support/services.ts';

const MODULES = ['virtio_pci', 'virtio_blk', '9pnet_virtio', '9p', 'dm-snapshot', 'crc32c_generic', 'ext4'];

/** Links each disk by its serial number, as udev would, and runs the script in this machine's own programs. */
const initScript = (modules: string[], script: string) => `#!/busybox sh
/busybox mkdir /bin /host; /busybox --install -s /bin
for module in ${modules.join(' ')}; do insmod /$module; done
mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc; mount -t sysfs sys /host/sys; mount -t devtmpfs dev /host/dev
for folder in run etc/lvm; do mount -t tmpfs tmpfs /host/$folder; done
mkdir -p /host/dev/disk/by-id /host/run/lock
for disk in /host/sys/block/vd*; do ln -s /dev/$(basename $disk) /host/dev/disk/by-id/virtio-$(cat $disk/serial); done
DM_DISABLE_UDEV=1 PATH=/usr/sbin:/usr/bin:/sbin:/bin /busybox chroot /host ${process.execPath} ${script}
echo "guest exited with $?"
poweroff -f
`;

/**
 * Runs a Node script in a virtual machine that has device-mapper, no network, and this machine's files read-only.
 * It has one blank disk of each name. Resolves to its console's output.
 */
export async function runInGuest(script: string, disks: Record<string, number>): Promise<string> {
  const [root, folder, modules] = await Promise.all([temporaryFolder(), temporaryFolder(), moduleFilesOf(MODULES)]);
  for (const file of ['/bin/busybox', ...modules]) await copyFile(file, join(root, basename(file)));
  await writeFile(
    join(root, 'init'),
    initScript(
      modules.map((file) => basename(file)),
      script,
    ),
    { mode: 0o755 },
  );

  const args = [
    ...['-m', '768'],
    ...['-virtfs', 'local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap'],
  ];
  for (const [name, bytes] of Object.entries(disks)) {
    await writeFile(join(folder, name), '');
    await truncate(join(folder, name), bytes);
    args.push('-drive', `file=${join(folder, name)},format=raw,if=none,id=${name},cache=unsafe`);
    args.push('-device', `virtio-blk-pci,drive=${name},serial=${name}`);
  }
  return bootGuest(root, args);
}
