import { readFile } from 'node:fs/promises';
import type Docker from 'dockerode';

/**
 * Whether `pid` is, on this machine, a process of the container `id`. An engine in a virtual machine reports that
 * machine's process ids, which here belong to strangers. Engines keep a container's /etc/hostname under its id.
 */
export async function belongsTo(pid: number, id: string): Promise<boolean> {
  const mounts = await readFile(`/proc/${pid}/mountinfo`, 'utf8').catch(() => '');
  return mounts.split('\n').some((line) => line.includes(id) && line.split(' ')[4] === '/etc/hostname');
}

/** The same for a container in a pod, which on Docker has its sandbox's /etc/hostname. */
export async function isProcessOf(pid: number, { Id, HostConfig }: Docker.ContainerInspectInfo): Promise<boolean> {
  const [, sandbox] = /^container:(\w{64})$/.exec(HostConfig.NetworkMode ?? '') ?? [];
  return (await belongsTo(pid, Id)) || (sandbox !== undefined && belongsTo(pid, sandbox));
}
