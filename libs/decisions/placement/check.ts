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
  | 'replicas'
  | 'host-port'
  | 'pod-affinity'
  | 'pod-anti-affinity'
  | 'topology-spread';

/** Why one node fails one check. */
export interface CheckFailure {
  /** Follows the node's name: "is 3 GiB short of memory". */
  readonly detail: string;
  /** An instruction that would make the node pass. */
  readonly remedy: string;
  /** An alternative that changes the node, when `remedy` changes the pod. */
  readonly nodeRemedy?: string;
  /** The pod's own constraint rules the node out, whatever else runs there. */
  readonly unwanted?: boolean;
  /** How much of a resource is lacking, both as an amount and as a share of the request. */
  readonly shortfall?: { readonly resource: string; readonly amount: number; readonly share: number };
}

/** A filter on nodes. Scheduling calls only `admits`, so no text is built until someone asks why a pod waits. */
export interface NodeCheck<Subject> {
  readonly reason: RejectionReason;
  /** Follows a number of nodes: "with too little memory". */
  readonly summary: string;
  admits(node: Subject): boolean;
  explain(node: Subject): CheckFailure;
}

/** All the checks that one node fails for one pod. The pod fits if there are none. */
export interface NodeFit {
  readonly node: string;
  readonly failures: readonly (CheckFailure & { readonly reason: RejectionReason })[];
}

/** A problem with a claim, which rules out every node. */
export interface VolumeFault {
  /** Follows "the pod cannot be placed because". */
  readonly message: string;
  readonly remedy: string;
}
