import type { DiskLedger } from '../../../libs/decisions/placement/disks/ledger.ts';
import type { DiskRequest, DiskUser } from '../../../libs/decisions/placement/disks/request.ts';
import { type DiskPolicy, rawScore, scaleScores, scoreDisks } from '../../../libs/decisions/placement/disks/score.ts';
import {
  type DiskReason,
  fitDisks,
  type Misfit,
  type PoolChoice,
} from '../../../libs/decisions/placement/disks/search.ts';
import type { DiskHolds } from './holds.ts';

/** kube-scheduler counts equal messages together, so these name no node and no figure. */
const MESSAGES: Readonly<Record<DiskReason, string>> = {
  InvalidClaim: 'a claim cannot be read',
  VolumeOnOtherNode: "the pod's volume is on another node",
  SnapshotOnOtherNode: "the pod's snapshot is on another node",
  SpdkMismatch: 'the node and the volume disagree about SPDK',
  NoVolumeGroup: 'the node lacks the volume group',
  InsufficientLVM: 'too little free space in volume groups',
  NoDirectory: 'the node lacks the directory',
  NoReplication: 'node cannot replicate volumes',
  NoRestic: 'node cannot restore backups',
  InsufficientDirectory: 'too little free space in directories',
  InsufficientMountPoints: 'too few free mount points of that size',
  InsufficientDevices: 'too few free devices of that size',
};

export interface FilterState {
  readonly ledger: DiskLedger;
  readonly holds: DiskHolds;
  readonly policy: DiskPolicy;
}

export interface FilteredNodes {
  readonly request: DiskRequest;
  readonly passed: Map<string, readonly PoolChoice[]>;
  /** The nodes that would pass but for holds, which are for pods whose node is not known yet. */
  readonly awaiting: string[];
  readonly refused: [node: string, message: string][];
}

export function describeMisfit({ fault }: DiskRequest, { reason, gaveUp }: Misfit): string {
  return `${reason}: ${fault?.message ?? MESSAGES[reason]}${gaveUp ? ' (the search was cut short)' : ''}`;
}

export function filterNodes(
  { ledger, holds, policy }: FilterState,
  pod: DiskUser,
  nodes: readonly string[],
): FilteredNodes {
  const request = ledger.requestOf(pod);
  const result: FilteredNodes = { request, passed: new Map(), awaiting: [], refused: [] };
  for (const node of nodes) {
    const space = ledger.spaceOn(node);
    const charged = request.needs.length > 0 ? holds.charged(space) : space;
    const fit = fitDisks(request, charged, policy.strategy);
    const unheld = fit.fits || charged === space ? fit : fitDisks(request, space, policy.strategy);
    if (fit.fits) result.passed.set(node, fit.choices);
    else if (unheld.fits) result.awaiting.push(node);
    else result.refused.push([node, describeMisfit(request, unheld)]);
  }
  return result;
}

/** From 0 to 10, in the order of `nodes`. */
export function scoreNodes({ ledger, policy }: FilterState, pod: DiskUser, nodes: readonly string[]): number[] {
  const request = ledger.requestOf(pod);
  return scaleScores(
    nodes.map((node) => {
      const space = ledger.spaceOn(node);
      const fit = fitDisks(request, space, policy.strategy);
      return fit.fits ? rawScore(scoreDisks(request, space, fit.choices, policy)) : 0;
    }),
  );
}
