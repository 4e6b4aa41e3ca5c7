import { describeBytes, formatBytes } from '../../../model/resources/quantity.ts';
import { isEphemeral } from '../../../model/volumes/claims.ts';
import { isShared, type VolumeType } from '../../../model/volumes/classes.ts';
import type { CheckFailure } from '../check.ts';
import { chargeOf, copiesNeeded, type DiskRequest, type VolumeNeed } from './request.ts';
import { inPackingOrder, type Misfit, matchDisks, SEARCH_TRIES_MAX } from './search.ts';
import { freeIn, type NodeSpace, type PoolSpace } from './space.ts';

const ADVICE_STEP_BYTES = 4 * 1024 * 1024;

export const POOL_WORDS: Readonly<Record<VolumeType, string>> = {
  LVM: 'volume group',
  Directory: 'directory',
  MountPoint: 'mount point',
  Device: 'device',
};

/** A node's pools of one type, and the volumes that need them. */
interface Shortage {
  readonly node: string;
  readonly type: VolumeType;
  readonly needs: readonly VolumeNeed[];
  readonly pools: readonly PoolSpace[];
}

function sharedPoolFailure({ node, type, needs, pools }: Shortage): CheckFailure {
  const word = POOL_WORDS[type];
  const absent = needs.find(({ pool }) => !pools.some(({ name }) => pool === '' || pool === name));
  if (absent) {
    const wanted = `${word} ${absent.pool}`.trim();
    return { detail: `has no ${wanted}`, remedy: `give ${node} a ${wanted}` };
  }
  // Each volume goes in the pool with most free space. The overflow is then an amount that would suffice if added.
  const bins = pools.map((pool) => ({ name: pool.name, free: pool.bytes - pool.used }));
  const touched = new Set<(typeof bins)[number]>();
  for (const need of inPackingOrder(needs)) {
    const { pool } = need;
    const bin = bins.filter(({ name }) => pool === '' || pool === name).reduce((a, b) => (b.free > a.free ? b : a));
    bin.free -= chargeOf(need);
    touched.add(bin);
  }
  const short = [...touched].filter(({ free }) => free < 0);
  const amount = short.reduce((sum, { free }) => sum - free, 0);
  const where = `${word} ${short.map(({ name }) => name).join(' and ')}`;
  const wanted = needs.reduce((sum, need) => sum + chargeOf(need), 0);
  // Changing a StatefulSet's template would not reach a claim that exists, so the advice names the claim.
  const claim = needs[0]?.claim;
  const whose = claim && !isEphemeral(claim) ? ` of claim ${claim.metadata?.name}` : '';
  const hasClones = needs.some((need) => copiesNeeded(need) > 1);
  const largest = (wanted - amount) / (hasClones ? 2 : 1);
  const smaller = largest - (largest % ADVICE_STEP_BYTES);
  return {
    detail: `is ${describeBytes(amount)} short in ${where}${hasClones ? ' (each copy takes twice its size)' : ''}`,
    remedy:
      needs.length === 1 && smaller > 0
        ? `lower the storage request${whose} to ${formatBytes(smaller)}`
        : `free or add ${describeBytes(amount)} in ${where} on ${node}`,
    shortfall: { resource: 'storage', amount, share: Math.min(1, amount / wanted) },
  };
}

function wholeDiskFailure({ node, type, needs, pools }: Shortage): CheckFailure {
  const served = new Set(matchDisks(needs, pools).map(({ need }) => need));
  const unserved = needs.filter((need) => !served.has(need));
  const disks = unserved.map(({ media, bytes }) =>
    `${media} ${POOL_WORDS[type]} of ${describeBytes(bytes)} or more`.trim(),
  );
  const none = pools.some((pool) => freeIn(pool) > 0) && served.size > 0 ? 'no further' : 'no';
  return { detail: `has ${none} free ${disks.join(', nor ')}`, remedy: `give ${node} a free ${disks.join(' and a ')}` };
}

export function explainNoReplication({ node, pools, agent }: NodeSpace): CheckFailure {
  const because = (cause: string, remedy: string): CheckFailure => ({ detail: `cannot replicate (${cause})`, remedy });
  const { root, xfsprogs } = agent?.lacks ?? {};
  if (!pools.some(({ type }) => type === 'Directory'))
    return because('it has no directory', `give ${node} a directory`);
  if (!agent?.transfers) return because('its agent is too old', `upgrade the agent on ${node}`);
  if (root !== undefined) return because('its agent is not root', `run the agent on ${node} as root`);
  if (xfsprogs !== undefined) return because('it lacks xfsprogs', `install xfsprogs on ${node}`);
  return because('its volumes are not images in a pool', `run the agent on ${node} with volume images, on Linux`);
}

/** Why the request does not fit on a node, and what would make it fit. */
export function explainMisfit(request: DiskRequest, space: NodeSpace, { reason, type, gaveUp }: Misfit): CheckFailure {
  const { fault, volumeNodes, inPlace } = request;
  const { node } = space;
  if (fault) return { detail: `cannot take it while ${fault.message}`, remedy: fault.remedy };
  if (reason === 'VolumeOnOtherNode') {
    const others = [...new Set(volumeNodes)].filter((volumeNode) => volumeNode !== node).join(' and ');
    const detail = `does not have its volume, which is on ${others}`;
    return { detail, remedy: `move its volumes from ${others} to ${node}` };
  }
  if (reason === 'SnapshotOnOtherNode') {
    const source = inPlace.find((each) => each.node !== node)?.node;
    const detail = `does not have its snapshot, which is on ${source}`;
    return { detail, remedy: 'restore the snapshot into a claim that can be written' };
  }
  if (reason === 'NoReplication') return explainNoReplication(space);
  if (reason === 'NoRestic') {
    const remedy = space.agent?.transfers ? `install restic on ${node}` : `upgrade the agent on ${node}, with restic`;
    return { detail: 'has no restic to restore a backup with', remedy };
  }
  if (type === undefined) {
    const detail = space.spdk ? 'takes only SPDK volumes' : 'does not use SPDK';
    return { detail, remedy: `use a class with spdk: "${space.spdk}"` };
  }
  const needs = request.needs.filter((need) => need.type === type);
  const pools = space.pools.filter((pool) => pool.type === type);
  const failure = (isShared(type) ? sharedPoolFailure : wholeDiskFailure)({ node, type, needs, pools });
  if (!gaveUp) return failure;
  return { ...failure, detail: `has no packing of its volumes that ${SEARCH_TRIES_MAX} steps could find` };
}

/** Such as "n1 is 3 GiB short in directory data". */
export function describeMisfit(request: DiskRequest, space: NodeSpace, misfit: Misfit): string {
  return `${space.node} ${explainMisfit(request, space, misfit).detail}`;
}
