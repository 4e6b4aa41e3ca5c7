// The sandbox of a pod that has only host processes. It is kept like any run, so it outlasts the agent and is found again.

import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { before, SYSTEM_PATH } from '../../system/shell.ts';
import { networkNamespaceOf } from '../network-namespace.ts';
import { type Instance, type PodIdentity, runtimeFolderOf, type Sandbox } from '../runtime.ts';
import type { RunEntry } from './entry.ts';
import { announceStart, shimIsAlive } from './shim.ts';

/** 68 years. Not every `sleep` knows "infinity". */
const FOREVER_SECONDS = 2 ** 31 - 1;
/** As in a container, a process that is not root may listen on port 80. */
const OPEN_LOW_PORTS = 'echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start';

/** Every run's folder has a dot in its name. */
export const sandboxFolderOf = (pod: PodIdentity): string => join(runtimeFolderOf(pod, 'process'), 'sandbox');

export function sandboxEntry(): RunEntry {
  const variables = { PATH: SYSTEM_PATH };
  return { runId: randomUUID(), steps: [], variables, cgroup: undefined, stdin: false, tty: false };
}

/** It announces its start only once it is in the new namespace. */
export function sandboxCommand(folder: string): string[] {
  return ['unshare', '--net', ...before(OPEN_LOW_PORTS), ...announceStart(folder), 'sleep', `${FOREVER_SECONDS}`];
}

/** Undefined if the process has ended. */
export async function asSandbox(folder: string, { pid, startedAtMs, exited }: Instance): Promise<Sandbox | undefined> {
  const namespace = await networkNamespaceOf(pid).catch(() => undefined);
  // Checked second. If the shim lives now, the id was still the sandbox's when its namespace was read.
  return namespace && shimIsAlive(folder) ? { id: `${pid} ${startedAtMs}`, namespace, exited } : undefined;
}
