import { join } from 'node:path';
import { messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { TENANT_USERS } from '../../../../libs/model/tenants/namespaces.ts';
import type { HostFeature } from '../../settings.ts';
import { coalesced, hasProc, type ReadProcessTable, readFromProc, readFromPs } from '../../system/process-table.ts';
import { runTool } from '../../system/shell.ts';
import type { RuntimeContext } from '../runtime.ts';
import { findCgroupParent } from './cgroup-parent.ts';
import type { Cgroup } from './cgroups.ts';
import { tryMountNamespace } from './mount-namespace.ts';

/** What this machine lets the agent do for host processes. Each ability is tried, never inferred. */
export interface HostCapabilities {
  readonly uid: number;
  readonly gid: number;
  readonly cgroupParent: Cgroup | undefined;
  readonly mountNamespaces: boolean;
  readonly setpriv: boolean;
  /** Whether `env` has -S. */
  readonly envSplit: boolean;
  /** Why it can run no tenant's host process, if it cannot. */
  readonly cannotIsolate: string | undefined;
  /** The home folder that holds the node's. */
  readonly berthHome: string;
  readonly processes: ReadProcessTable;
  readonly limitations: readonly string[];
}

type Trial<Value> = { readonly value: Value; readonly failure?: undefined } | { value?: undefined; failure: string };

export async function inspectHost({ folder, without = [], podCgroup }: RuntimeContext): Promise<HostCapabilities> {
  const uid = process.getuid?.() ?? 0;

  async function attempt<Value>(feature: HostFeature, trial: () => Promise<Value>): Promise<Trial<Value>> {
    if (without.includes(feature)) return { failure: `"${feature}" is turned off on this agent` };
    return trial().then(
      (value) => ({ value }),
      (error) => ({ failure: messageOf(error).split('\n')[0] ?? '' }),
    );
  }

  const [cgroups, mounts, setpriv, envSplit, tenantUser] = await Promise.all([
    attempt('cgroups', () => findCgroupParent(folder, podCgroup)),
    attempt('mounts', () => tryMountNamespace(folder)),
    attempt('setpriv', () => runTool(['setpriv', '--no-new-privs', '--inh-caps=-all', 'true'])),
    attempt('env-split', () => runTool(['env', '-S', 'true'])),
    attempt('setpriv', async () => {
      if (uid !== 0) throw new Error('the agent does not run as root');
      const user = TENANT_USERS.last;
      await runTool(['setpriv', `--reuid=${user}`, `--regid=${user}`, '--clear-groups', 'true']);
    }),
  ]);
  const cannotIsolate = tenantUser.failure ?? mounts.failure;
  const limitations = [
    cannotIsolate && `Tenants' host processes are not placed here: ${cannotIsolate}.`,
    cgroups.failure && `CPU and memory limits of host processes are not enforced: ${cgroups.failure}.`,
    cgroups.value &&
      !cgroups.value.cpu &&
      'CPU limits of host processes are not enforced: no cpu controller is delegated.',
    mounts.failure &&
      `Volumes of host processes are under the working directory, not at mountPath, and readOnly is not enforced: ${mounts.failure}.`,
  ];
  return {
    uid,
    gid: process.getgid?.() ?? 0,
    cgroupParent: cgroups.value,
    mountNamespaces: mounts.failure === undefined,
    setpriv: setpriv.failure === undefined,
    envSplit: envSplit.failure === undefined,
    cannotIsolate,
    berthHome: join(folder, '..', '..'),
    processes: coalesced(hasProc() && !without.includes('proc') ? readFromProc : readFromPs),
    limitations: limitations.filter((sentence) => typeof sentence === 'string'),
  };
}
