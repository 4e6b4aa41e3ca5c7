import type { NodeFit, RejectionReason } from '../check.ts';

/** Roughly how hard each reason is for an operator to fix. A resource adds up to 1 more, by its shortfall. */
const EFFORT: Readonly<Record<RejectionReason, number>> = {
  resource: 0.5,
  storage: 0.5,
  replicas: 0.5,
  claim: 1,
  cordoned: 1,
  'host-port': 1.6,
  'topology-spread': 1.6,
  constraint: 1.7,
  'pod-affinity': 1.7,
  'pod-anti-affinity': 1.7,
  taint: 1.8,
  'node-selector': 1.9,
  'node-affinity': 1.9,
  'not-offering': 2,
  runtime: 2,
  'volume-node': 50,
  pinned: 100,
};

function effortOf({ failures }: NodeFit): number {
  let effort = 0;
  for (const { reason, unwanted, shortfall } of failures) {
    // A node without the right kind of disk has no shortfall, and counts as lacking the whole request.
    effort += EFFORT[unwanted ? 'node-selector' : reason] + (shortfall?.share ?? Number(reason === 'storage'));
  }
  return effort;
}

/** To follow the node's name: "is 3 GiB short of memory". */
export function describeFit({ failures }: NodeFit): string {
  return failures.length === 0 ? 'could take it' : failures.map(({ detail }) => detail).join(' and ');
}

/** The nodes that come nearest to fitting first. */
export function nearestFirst(fits: readonly NodeFit[]): NodeFit[] {
  return fits
    .map((fit) => ({ fit, effort: effortOf(fit) }))
    .sort((a, b) => a.effort - b.effort || (a.fit.node < b.fit.node ? -1 : 1))
    .map(({ fit }) => fit);
}
