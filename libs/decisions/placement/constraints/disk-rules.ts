import type { Amounts } from '../../../model/pods/demand.ts';
import type { Check } from '../check.ts';
import { explainMisfit } from '../disks/explain-misfit.ts';
import { totalOf } from '../disks/kept-capacity.ts';
import { type DiskRequest, type Fault, signatureOf } from '../disks/request.ts';
import { rawScore, scoreDisks } from '../disks/score.ts';
import { type DiskFit, type DiskReason, fitDisks } from '../disks/search.ts';
import type { NodeSpace } from '../disks/space.ts';
import type { PlacementNode } from '../node.ts';
import type { PlacementPod } from '../pod.ts';
import type { Fleet } from '../state/cluster-state.ts';
import type { Host } from '../state/node-state.ts';
import type { Rule } from './rule.ts';

const LACKS: readonly DiskReason[] = ['SpdkMismatch', 'NoVolumeGroup', 'NoDirectory'];
const SHORTAGES: readonly DiskReason[] = [
  'InsufficientLVM',
  'InsufficientDirectory',
  'InsufficientMountPoints',
  'InsufficientDevices',
];

/** What a pod asks of disks as things stand. */
export interface DiskAsking {
  /** The same for pods whose volumes every node would judge alike. */
  readonly id: string;
  readonly request: DiskRequest;
  /** The node that its volumes tie it to, or empty. */
  readonly home: string;
  /** What its home keeps for it, which it therefore need not find free. */
  readonly kept: Amounts;
}

export function diskAskingOf(fleet: Fleet, pod: PlacementPod): DiskAsking {
  const request = fleet.disks.requestOf(pod);
  const home = request.homes[0] ?? request.inPlace[0]?.node ?? '';
  const host = fleet.hosts.get(home);
  const kept = totalOf(host ? fleet.disks.keepingsFor(pod, home) : []);
  for (const [resource, amount] of kept) {
    // A node that has shrunk may have promised more than it has.
    const excess = (host?.used.get(resource) ?? 0) - (host?.node.allocatable.get(resource) ?? 0);
    kept.set(resource, amount - Math.max(0, excess));
  }
  return { id: `${fleet.strategyFor(pod)} ${[...kept].join()} ${signatureOf(request)}`, request, home, kept };
}

export function lessKept(amounts: Amounts, kept: Amounts): Amounts {
  const rest = Array.from(
    amounts,
    ([resource, amount]) => [resource, amount - Math.max(0, kept.get(resource) ?? 0)] as const,
  );
  return new Map(rest.filter(([, amount]) => amount > 0));
}

function claimCheck({ message, remedy }: Fault): Check<PlacementNode> {
  return {
    reason: 'claim',
    summary: `unable to take it while ${message}`,
    admits: () => false,
    explain: () => ({ detail: `cannot take it while ${message}`, remedy }),
  };
}

function homeCheck(fleet: Fleet, home: string, what: 'volume' | 'snapshot'): Check<PlacementNode> {
  return {
    reason: 'volume-node',
    summary: `other than ${home}, which has its ${what}`,
    admits: ({ name }) => name === home,
    explain: ({ name }) => ({
      detail: `does not have its ${what}, which is on ${home}`,
      remedy: fleet.hosts.has(home)
        ? `move its ${what} from ${home} to ${name}`
        : `bring back ${home}, which has its ${what}`,
    }),
  };
}

/** What depends on the node alone. */
export function diskChecks(fleet: Fleet, { request }: DiskAsking): Check<PlacementNode>[] {
  if (request.fault) return [claimCheck(request.fault)];
  return [
    ...Array.from(new Set(request.homes), (home) => homeCheck(fleet, home, 'volume')),
    ...Array.from(new Set(request.inPlace.map(({ node }) => node)), (home) => homeCheck(fleet, home, 'snapshot')),
  ];
}

export interface DiskRules {
  readonly rules: readonly Rule[];
  /** From 0 to 50. It decides between nodes that the pod's own preferences rank alike. */
  readonly score?: (host: Host) => number;
}

export function diskRules(fleet: Fleet, pod: PlacementPod, { id, request }: DiskAsking): DiskRules {
  if (request.fault) return { rules: [] };
  const policy = { strategy: fleet.strategyFor(pod), antiAffinity: fleet.diskAntiAffinity };
  // Each host is put all three questions in a row, and one search answers them.
  let last: { space: NodeSpace; fit: DiskFit } | undefined;
  function search({ node }: Host): { space: NodeSpace; fit: DiskFit } {
    const space = fleet.disks.spaceOn(node.name);
    if (last?.space !== space) last = { space, fit: fitDisks(request, space, policy.strategy) };
    return last;
  }

  const ruleAgainst = (reasons: readonly DiskReason[], summary: string): Rule => ({
    topologyKey: undefined,
    stamp: () => id,
    reason: 'storage',
    summary,
    easedByArrivals: false,
    admits(host) {
      const { fit } = search(host);
      return fit.fits || !reasons.includes(fit.reason);
    },
    explain(host) {
      const { space, fit } = search(host);
      return fit.fits ? { detail: '', remedy: '' } : explainMisfit(request, space, fit);
    },
  });
  function score(host: Host): number {
    const { space, fit } = search(host);
    return fit.fits ? rawScore(scoreDisks(request, space, fit.choices, policy)) : 0;
  }
  return {
    rules: [
      ruleAgainst(LACKS, 'without the kind of storage it needs'),
      ruleAgainst(SHORTAGES, 'with too little free storage'),
    ],
    score,
  };
}
