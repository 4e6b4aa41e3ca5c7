/** Why a node was ruled out. These words are part of the public API. */
export type RejectionReason =
  | 'pinned'
  | 'not-offering'
  | 'cordoned'
  | 'taint'
  | 'node-selector'
  | 'node-affinity'
  | 'runtime'
  | 'constraint'
  | 'resource'
  | 'claim'
  | 'volume-node'
  | 'storage'
  | 'host-port'
  | 'pod-affinity'
  | 'pod-anti-affinity'
  | 'topology-spread';

/** How one node fails one check. */
export interface CheckFailure {
  /** Follows the node's name: "is 3 GiB short of memory". */
  readonly detail: string;
  /** What would make it pass, as an instruction. */
  readonly remedy: string;
  /** For a remedy that changes the pod: one that changes the node instead. */
  readonly nodeRemedy?: string;
  /** The pod's own constraint rules the node out whatever runs on it. */
  readonly unwanted?: boolean;
  /** For a resource, how much is lacking, and that as a share of the request. */
  readonly shortfall?: { readonly resource: string; readonly amount: number; readonly share: number };
}

/** One question about a node. Deciding asks only `admits`; words are made when someone wants to read them. */
export interface NodeCheck<Subject> {
  readonly reason: RejectionReason;
  /** Follows a number of nodes: "with too little memory". */
  readonly summary: string;
  admits(node: Subject): boolean;
  explain(node: Subject): CheckFailure;
}

/** Everything that keeps a pod off one node. */
export interface NodeFit {
  readonly node: string;
  readonly failures: readonly (CheckFailure & { readonly reason: RejectionReason })[];
}
