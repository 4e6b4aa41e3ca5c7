import { spawnSync } from 'node:child_process';
import { findOnPath } from '../../test/support/programs.ts';

/** The shell is the namespace's first process: it reaps the orphans, and when it ends the kernel ends everything. */
const INSIDE = 'mount -t tmpfs tmpfs /run; "$@" & wait $!';

export const isIsolated = (): boolean => process.env.CHAOS_ISOLATED === 'true' && process.ppid === 1;

/** Runs this program again in network, mount and PID namespaces of its own, and returns its exit code. */
export function rerunIsolated(): number {
  if (process.platform !== 'linux' || process.getuid?.() !== 0)
    throw new Error('a chaos run makes network namespaces, so it needs Linux and root');
  const missing = ['ip', 'nsenter', 'setpriv', 'unshare'].find((program) => !findOnPath(program));
  if (missing) throw new Error(`${missing} is not installed; it comes with iproute2 or util-linux`);
  const namespaces = ['--net', '--mount', '--pid', '--mount-proc', '--fork', '--kill-child'];
  // However this process ends, the kernel then kills unshare, and with it the namespaces.
  const { status } = spawnSync(
    'setpriv',
    ['--pdeathsig=KILL', 'unshare', ...namespaces, 'sh', '-ec', INSIDE, 'sh', ...process.argv],
    {
      stdio: 'inherit',
      env: { ...process.env, PATH: `${process.env.PATH}:/usr/sbin`, CHAOS_ISOLATED: 'true' },
    },
  );
  return status ?? 1;
}
