import { constants } from 'node:os';
import { BerthError, messageOf } from '../../../../../libs/basics/errors/berth-error.ts';
import { succeeds } from '../../../system/catching.ts';
import { SH } from '../../../system/shell.ts';
import {
  type FileTool,
  type FileToolOptions,
  LOCAL_ATTRIBUTES,
  runFileTool,
  startFileTool,
  summarizeStderr,
} from '../../tools/file-tools.ts';
import { countGarbage, PeerError, type PeerLink } from '../network/link.ts';
import type { Pacer } from '../pass.ts';

/** The first version with --fsync. */
const OLDEST_VERSION = '3.2.4';
const EXIT = { fileIo: 11, partial: 23, vanished: 24 };
const { ENOENT, ENOTDIR, EISDIR, ELOOP, ENODATA, EINVAL, EIO, ENOSPC, EDQUOT, EROFS } = constants.errno;
/** What reading a file gives when a running pod has just removed, replaced or shortened it. */
const CHANGED_MEANWHILE = [ENOENT, ENOTDIR, EISDIR, ELOOP, ENODATA, EINVAL];
const DISK_FAULTS = [EIO, ENOSPC, EDQUOT, EROFS];

const KEEP_EVERYTHING = [
  '--archive',
  '--hard-links',
  '--acls',
  // Twice, for those that rsync keeps for its own use.
  '--xattrs',
  '--xattrs',
  '--sparse',
  '--numeric-ids',
  // Without root, rsync would silently skip owners and attributes that it may not set.
  '--super',
  // ACLs go by --acls.
  ...['system.*', ...LOCAL_ATTRIBUTES].map((name) => `--filter=-x ${name}`),
];
const MIRROR = ['--delete-before', '--ignore-errors', '--inplace', '--fsync', '--modify-window=-1'];

/**
 * The source runs rsync as a read-only daemon, so nothing that the destination says can reach beyond the volume.
 * As root it is also chrooted there, which keeps it from following a link that a running pod slips in.
 */
const DAEMON_SCRIPT = `[ "$(id -u)" = 0 ] && root='use chroot = yes
uid = 0
gid = 0' || root='use chroot = no'
VOLUME=$(pwd -P) exec rsync --server --daemon --config=/dev/fd/3 . 3<<END
log file = /dev/null
reverse lookup = no
[volume]
path = %VOLUME%
numeric ids = yes
munge symlinks = no
$root
END`;

/** Held while rsync writes to a folder, which it may go on doing for a moment after its agent was killed. */
export const LOCK = process.platform === 'linux' ? ['flock', '.'] : [];

/** rsync's "remote shell" joins it to the standard input and output that it was started with, and ends with the input. */
const CLIENT_SCRIPT = `exec ${LOCK.join(' ')} rsync --blocking-io --rsh='sh -c "exec 5<&0; cat <&5 >&4 2>&- & exec cat <&3 4>&- 2>&-"' "$@" 3<&0 4>&1 </dev/null >&2`;

/** Why files cannot be copied on this node, or '' if they can. */
export async function rsyncProblem(): Promise<string> {
  const needed = `rsync ${OLDEST_VERSION} or later`;
  try {
    const banner = await runFileTool(['rsync', '--version'], { folder: '/', asAgent: true });
    const version = /version v?(\d+\.\d+\.\d+)/.exec(banner)?.[1] ?? '0';
    if (version.localeCompare(OLDEST_VERSION, 'en', { numeric: true }) < 0)
      return `${needed} is needed, not ${version}`;
    if (/no (ACLs|xattrs)/.test(banner)) return 'rsync was built without ACLs or extended attributes';
    const listing = runFileTool(['find', '.', '-maxdepth', '0', '-printf', ''], { folder: '/', asAgent: true });
    return (await succeeds(listing)) ? '' : "rsync needs GNU's find beside it";
  } catch (error) {
    return messageOf(error);
  }
}

/** Carries a tool's input and output over the link, until both have ended. */
async function relayTool(link: PeerLink, tool: FileTool, { onSend, onReceive }: Traffic): Promise<void> {
  async function send(): Promise<void> {
    for await (const bytes of tool.stdout) {
      countGarbage(bytes.length);
      await onSend?.(bytes.length);
      await link.send({ case: 'data', value: {} }, bytes);
    }
    await link.send({ case: 'end', value: true });
  }

  async function receive(): Promise<void> {
    for (let frame = await link.receive('data', 'end'); frame.case === 'data'; ) {
      const { bytes } = frame;
      onReceive?.(bytes.length);
      await new Promise((resolve) => tool.stdin.write(bytes, resolve));
      frame = await link.receive('data', 'end');
    }
    tool.stdin.end();
  }

  await Promise.all([send(), receive()]).catch((error) => {
    tool.stdin.destroy();
    tool.stdout.destroy();
    throw error instanceof PeerError ? error : new PeerError('Unavailable', 'the copy was cut short');
  });
}

interface Traffic {
  readonly onSend?: Pacer;
  onReceive?(bytes: number): void;
}

export async function sendWithRsync(link: PeerLink, options: FileToolOptions, pace: Pacer): Promise<void> {
  const daemon = startFileTool([SH, '-c', DAEMON_SCRIPT], options);
  // The daemon sends its errors to the other end.
  await relayTool(link, daemon, { onSend: pace }).finally(() => daemon.ended);
}

interface ReceiveOptions extends FileToolOptions {
  readonly flags: readonly string[];
  /** A pod is writing to the source. What changes under rsync is left to the next pass. */
  readonly changing: boolean;
  onReceive(bytes: number): void;
}

export async function receiveWithRsync(link: PeerLink, { flags, changing, ...options }: ReceiveOptions): Promise<void> {
  // The source's errors would otherwise stay on its own node.
  const args = [...KEEP_EVERYTHING, ...MIRROR, '--stderr=client', ...flags, 'source::volume/', './'];
  const client = startFileTool([SH, '-c', CLIENT_SCRIPT, 'rsync', ...args], options);
  const broken = await relayTool(link, client, options).catch((error: PeerError) => error);
  const { code, stderr } = await client.ended;

  // rsync's exit code does not say which side failed, or why. Each line about a system call names both, by errno.
  const faults = [...stderr.matchAll(/^rsync: (\[sender\])?.* \((\d+)\)$/gm)].map(([line, sender, errno]) => ({
    line,
    isRemote: sender !== undefined,
    errno: Number(errno),
  }));
  const diskFault = faults.find(({ line, isRemote, errno }) => {
    const isTooLargeAttribute = errno === ENOSPC && /rsync_xal_set|set_acl/.test(line);
    return !isRemote && DISK_FAULTS.includes(errno) && !isTooLargeAttribute;
  });
  if (diskFault || code === EXIT.fileIo) throw new BerthError('DataLoss', diskFault?.line ?? summarizeStderr(stderr));
  if (broken) throw broken;
  if (code === 0) return;
  if (code !== EXIT.partial && code !== EXIT.vanished) throw new PeerError('Unknown', summarizeStderr(stderr));
  const lasting = faults.filter(({ isRemote, errno }) => !(changing && isRemote && CHANGED_MEANWHILE.includes(errno)));
  const isExplained = code === EXIT.vanished || faults.length > 0 || stderr.includes('failed verification');
  if (changing && lasting.length === 0 && isExplained) return;
  const summary = summarizeStderr(lasting.map(({ line }) => line).join('\n') || stderr);
  throw new BerthError('Unimplemented', `not every file can arrive as it is: ${summary}`);
}
