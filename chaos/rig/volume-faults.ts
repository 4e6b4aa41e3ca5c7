import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { watchdogFolderOf } from '../../services/agent/disks/lease/watchdog.ts';
import { agentsFolder } from '../../services/agent/node/open-node.ts';
import { dropMountsUnder } from '../../test/support/power-cut.ts';
import type { VolumeFault } from '../schedule.ts';
import { type Cluster, stateFolderOf } from './cluster.ts';
import { type Heal, isolate, kill, powerOff } from './faults.ts';
import type { Member } from './member.ts';

/** The node's pool loses what was not on disk, and is left with no mount and no loop device. */
export async function powerOffPoolNode(agent: Member, folder: string): Promise<Heal> {
  const { host } = agent;
  const home = stateFolderOf(folder, host.name);
  const boot = await powerOff(host, [agent]);
  await dropMountsUnder(home);
  await rm(watchdogFolderOf(join(agentsFolder(home), host.name)), { recursive: true, force: true });
  return boot;
}

/** Resolves, once the fault is in force, to a function that heals it. */
export async function injectVolumeFault(
  fault: VolumeFault,
  [primary, replica]: readonly [Member, Member],
  { cluster, folder }: { cluster: Cluster; folder: string },
): Promise<Heal> {
  const { network, members } = cluster;
  switch (fault) {
    case 'lose-control-plane':
      return network.partition(
        [primary.host, replica.host],
        members.map(({ host }) => host),
      );
    case 'pause-primary':
      primary.signal('SIGSTOP');
      return () => primary.signal('SIGCONT');
    case 'kill-primary':
      return kill([primary]);
    case 'isolate-primary':
      return isolate([primary.host], cluster);
    case 'power-off-primary':
      return powerOffPoolNode(primary, folder);
    case 'part-from-replica':
      return network.partition([primary.host], [replica.host]);
    case 'kill-replica':
      return kill([replica]);
  }
}
