import { stat } from 'node:fs/promises';
import type { PodSpec } from '../../../../gen/berth/v1/pod_pb.ts';
import { containersOf } from '../../../../libs/model/tenants/pod-specs.ts';
import { run } from '../../disks/tools/disk-tools.ts';
import { runtimeNameOf } from '../../runtimes/runtime.ts';
import { engineRootOf, type RootAccess, scriptAsRoot } from '../../system/as-root.ts';
import { IS_ROOT, SH } from '../../system/shell.ts';

/**
 * As the kubelet does it: everything goes to the group, owner and group gain the access in $3, and folders pass the
 * group on. The top folder is changed last, so that it matches only once the rest does.
 */
const SHARE = String.raw`
# A change of group takes a program's set-id bits away.
find -H "$1" -type f \( -perm -4000 -o -perm -2000 \) ! -group "$2" \
  -exec sh -ec 'mode=$(stat -c %a "$1"); chgrp "$0" "$1"; chmod "$mode" "$1"' "$2" {} \;
find -H "$1" -mindepth 1 ! -group "$2" -exec chgrp -h "$2" {} +
find -H "$1" -mindepth 1 \( -type d -exec chmod "ug+$3x,g+s" {} + -o ! -type l -exec chmod "ug+$3" {} + \)
chgrp "$2" "$1"
if [ -d "$1" ]; then chmod "ug+$3x,g+s" "$1"; else chmod "ug+$3" "$1"; fi`;
const SHARED_FOLDER_MODE = 0o2770;

/** A pod's `fsGroup`. */
export interface FsGroup {
  /** `access` is what the group may then do with the files under `path`. */
  share(path: string, access: 'r' | 'rw'): Promise<void>;
  /** Checks only the top folder, as `OnRootMismatch` does. */
  isShared(folder: string): Promise<boolean>;
}

export function fsGroupOf(node: RootAccess, spec: PodSpec): FsGroup | undefined {
  const group = spec.securityContext?.fsGroup;
  if (group === undefined) return undefined;
  const hasImage = containersOf(spec).some((container) => runtimeNameOf(container) === 'container');
  // The process runtime refuses such a pod, and says why.
  if (!hasImage && !IS_ROOT && group !== process.getgid?.()) return undefined;
  return {
    async share(path, access) {
      const engine = hasImage ? engineRootOf(node.runtimes) : undefined;
      const args = [path, String(group), access] as const;
      await (engine ? scriptAsRoot(engine, SHARE, args, node.signal) : run(SH, '-ec', SHARE, 'sh', ...args));
    },
    async isShared(folder) {
      const { gid, mode } = await stat(folder);
      return gid === group && (mode & SHARED_FOLDER_MODE) === SHARED_FOLDER_MODE;
    },
  };
}
