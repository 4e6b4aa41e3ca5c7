import { signalIfThere } from '../../services/agent/system/process-tree.ts';
import { isSteady } from '../checks/processes.ts';
import type { Recorder } from '../recorder.ts';
import type { Fault } from '../schedule.ts';
import { type Cluster, leaderAmong } from './cluster.ts';
import type { Member } from './member.ts';
import { type Host, pidsOn } from './network.ts';
import { becomesTrue, waitFor } from './wait.ts';

const BOOT_WAIT_MS = 30_000;
const HOUR_MS = 3_600_000;

export type Heal = () => void | Promise<void>;

/** The members that a fault would hit now. Undefined if it targets a leader and there is none. */
export function victimsOf(fault: Fault, cluster: Cluster): Member[] | undefined {
  if (fault.kind === 'split') return cluster.members.filter(({ number }) => number === fault.which);
  const replicas = cluster.withRole(fault.role);
  if (!('which' in fault)) return replicas;
  if (fault.which !== 'leader') return replicas.filter(({ number }) => number === fault.which);
  const leader = leaderAmong(replicas);
  return leader && [leader];
}

const hostsOf = (members: readonly Member[]): Host[] => [...new Set(members.map(({ host }) => host))];

export function isolate(hosts: readonly Host[], { network, members, poolAgents }: Cluster): Heal {
  const others = hostsOf([...members, ...poolAgents]).filter((host) => !hosts.includes(host));
  return network.partition(hosts, others);
}

export async function kill(victims: readonly Member[]): Promise<Heal> {
  await Promise.all(victims.map((victim) => victim.kill()));
  return () => {
    for (const victim of victims) victim.start();
  };
}

/** Kills every process on the host. The result starts those of `members` that ran there. */
export async function powerOff(host: Host, members: readonly Member[]): Promise<Heal> {
  // All are frozen first: when the power goes, no process sees another end.
  for (const pid of pidsOn(host)) signalIfThere(pid, 'SIGSTOP');
  const boot = await kill(members.filter((member) => member.host === host));
  await waitFor(`${host.name} to power off`, () => {
    const left = pidsOn(host);
    for (const pid of left) signalIfThere(pid, 'SIGKILL');
    return left.length === 0;
  });
  return boot;
}

async function reboot(host: Host, cluster: Cluster, recorder: Recorder): Promise<Heal> {
  const reconnect = isolate([host], cluster);
  const steadyPods = (): number =>
    [...recorder.running.values()].filter((pod) => pod.node === host.name && isSteady(pod)).length;
  const before = steadyPods();
  const boot = await powerOff(host, cluster.members);
  recorder.record({ type: 'powered-off', node: host.name });
  await boot();
  return async () => {
    await becomesTrue(() => steadyPods() >= before, BOOT_WAIT_MS);
    recorder.record({ type: 'reconnected', node: host.name });
    await reconnect();
  };
}

/** Resolves, once the fault is in force, to a function that heals it. */
export async function inject(
  fault: Fault,
  victims: readonly Member[],
  { cluster, recorder }: { cluster: Cluster; recorder: Recorder },
): Promise<Heal> {
  const each = (act: (victim: Member) => void): void => victims.forEach(act);
  switch (fault.kind) {
    case 'kill':
    case 'kill-all':
    case 'wipe':
      return kill(victims);
    case 'pause':
      each((victim) => victim.signal('SIGSTOP'));
      return () => each((victim) => victim.signal('SIGCONT'));
    case 'step-clock':
      each((victim) => victim.setClockOffset(fault.hours * HOUR_MS));
      return () => each((victim) => victim.setClockOffset(0));
    case 'isolate':
    case 'split':
      return isolate(hostsOf(victims), cluster);
    case 'cut':
      return cluster.network.partition(hostsOf(victims), hostsOf(cluster.withRole(fault.from)));
    case 'reboot':
      return reboot(hostsOf(victims)[0] as Host, cluster, recorder);
  }
}
