import { SH } from '../../system/shell.ts';
import { run, runDetached } from '../tools/disk-tools.ts';

/**
 * Takes a count, that many mount points to freeze, and then pairs of an image and its target. One shell freezes and
 * thaws, so that an agent that dies or is stopped leaves nothing frozen. The lock makes the next agent wait for that
 * shell. xfs_io splits its commands at spaces, so it gets the image as a descriptor.
 */
const SCRIPT = `trap '' HUP INT TERM PIPE
reflink() {
  while [ $# -gt 0 ]; do xfs_io -c 'reflink -q /proc/self/fd/3' "$2" 3<"$1" || return; shift 2; done
}
frozen() (
  left=$1; shift
  [ "$left" -gt 0 ] || { reflink "$@"; exit; }
  top=$1; shift
  fsfreeze --freeze "$top" || exit
  frozen $((left - 1)) "$@"; status=$?
  fsfreeze --unfreeze "$top" && exit $status
)
exec 9<"$1" && flock 9 && shift && frozen "$@"`;

/**
 * Makes each existing file `to` share all of its image's blocks, while the file systems at `frozen` take no writes.
 * The kernel skips what the two share already. If this is cut short, a file is left part old and part new.
 */
export async function reflinkOver(
  pairs: readonly { readonly image: string; readonly to: string }[],
  frozen: readonly string[] = [],
): Promise<void> {
  const [lock = ''] = pairs.map(({ to }) => to).sort();
  const files = pairs.flatMap(({ image, to }) => [image, to]);
  await runDetached(SH, '-c', SCRIPT, 'reflink', lock, `${frozen.length}`, ...frozen, ...files).catch(async (error) => {
    // In case the shell itself was killed.
    for (const top of frozen) await run('fsfreeze', '--unfreeze', top).catch(() => {});
    throw error;
  });
}
