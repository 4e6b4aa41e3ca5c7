// Chooses the node for one replica. The scheduler, previews and storage-extender all choose through this.
import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { isSimulated } from '../../../model/resources/simulated.ts';
import { copyOn } from '../../../model/volumes/copies.ts';
import type { CheckFailure, NodeFit } from '../check.ts';
import { explainMisfit } from '../disks/explain-misfit.ts';
import { type KeptCapacity, totalOf } from '../disks/kept-capacity.ts';
import { earlierCopyOn } from '../disks/replicas.ts';
import { chargeOf, requestFor, type VolumeNeed } from '../disks/request.ts';
import { fitDisks } from '../disks/search.ts';
import { explainShortage } from '../explain/shortage.ts';
import { capacityOf } from '../ranking/ranking.ts';
import type { ClusterState } from '../state/cluster-state.ts';
import { freeOn, type NodeState } from '../state/node-state.ts';
import { type ReplicaNodeRules, type ReplicaQuery, replicaIndexFor } from './replica-index.ts';

/** One more replica of each of some volumes, all on one node. */
export interface ReplicaSearch {
  readonly rules: ReplicaNodeRules;
  /** With its `volume` if that is stored. */
  readonly needs: readonly (VolumeNeed & { readonly volume?: PersistentVolume })[];
  /** What the node must keep for the volumes' pods. */
  readonly kept: readonly KeptCapacity[];
  /** Nodes with replicas of other volumes of the group. The first that can take these too is chosen. */
  readonly preferred: readonly string[];
}

type Failure = NodeFit['failures'][number];

/** Yields lazily, and builds no text until asked, since choosing needs only to know whether there is a first. */
function* objections(state: ClusterState, search: ReplicaSearch, nodeState: NodeState): Generator<() => Failure> {
  const { disks } = state;
  const { name } = nodeState.node;
  const missing = search.needs.filter(({ volume }) => !volume || !copyOn(volume.spec, name, 'Replica'));
  const [request, space] = [requestFor(...missing), disks.spaceOn(name)];
  const fit = fitDisks(request, space, 'spread');
  if (!fit.fits) yield () => ({ reason: 'storage', ...explainMisfit(request, space, fit) });
  for (const { volume } of missing) {
    const earlier = volume && earlierCopyOn(name, volume, disks.storageIndex);
    if (earlier) yield () => ({ reason: 'claim', ...earlier });
  }
  if (search.kept.length === 0) return;
  const keptAlready = disks.keptCapacityOn(name);
  const toKeep = totalOf(search.kept.filter(({ pod }) => !keptAlready.some((each) => each.pod === pod)));
  for (const [resource, amount] of toKeep) {
    if (freeOn(nodeState, resource) >= amount) continue;
    yield () => ({ reason: 'resource', ...forFailover(explainShortage(nodeState, resource, amount)) });
  }
}

function forFailover(failure: CheckFailure): CheckFailure {
  return { ...failure, detail: `${failure.detail} to keep for a failover` };
}

function hasRoom(state: ClusterState, search: ReplicaSearch, nodeState: NodeState): boolean {
  return Boolean(objections(state, search, nodeState).next().done);
}

function queryOf(state: ClusterState, search: ReplicaSearch, simulated: boolean, but: readonly string[]): ReplicaQuery {
  const kept = totalOf(search.kept);
  const bytes = search.needs.reduce((sum, need) => sum + chargeOf(need), 0);
  return {
    simulated,
    need: capacityOf(kept.get('cpu') ?? 0, kept.get('memory') ?? 0, bytes),
    fits: (nodeState) => !but.includes(nodeState.node.name) && hasRoom(state, search, nodeState),
  };
}

/** These may need less than other nodes do, so the index would wrongly pass over some. */
function usablePreferred(state: ClusterState, search: ReplicaSearch, simulated: boolean): string[] {
  return search.preferred.filter((name) => {
    const nodeState = state.nodes.get(name);
    if (nodeState === undefined || isSimulated(nodeState.node.attributes) !== simulated) return false;
    return search.rules.checks.every((check) => check.admits(nodeState.node)) && hasRoom(state, search, nodeState);
  });
}

/** The names of `count` nodes that could take the replica, or of all if there are fewer. */
export function someReplicaNodes(
  state: ClusterState,
  search: ReplicaSearch,
  { simulated, count }: { simulated: boolean; count: number },
): string[] {
  const others = replicaIndexFor(state, search.rules).some(queryOf(state, search, simulated, search.preferred), count);
  return [...usablePreferred(state, search, simulated), ...others].slice(0, count);
}

/** The nodes that have the volumes' other copies, which the new replica keeps away from. */
export interface CopyHolders {
  readonly primary: string;
  readonly replicas: readonly string[];
  /** Their copies are to go, so they do not count when copies are spread. */
  readonly leaving?: readonly string[];
}

function isOnSimulatedNode(state: ClusterState, { primary }: CopyHolders): boolean {
  return isSimulated(state.nodes.get(primary)?.node.attributes);
}

/** The best node now: in another zone, then on another rack, then with most free room. Charges nothing. */
export function chooseReplicaNode(
  state: ClusterState,
  search: ReplicaSearch,
  holders: CopyHolders,
): string | undefined {
  const { primary, replicas, leaving = [] } = holders;
  const simulated = isOnSimulatedNode(state, holders);
  const excluded = [primary, ...replicas, ...leaving];
  const preferred = usablePreferred(state, search, simulated).find((name) => !excluded.includes(name));
  if (preferred !== undefined) return preferred;
  const staying = [primary, ...replicas].filter((name) => !leaving.includes(name));
  const nodes = staying.flatMap((name) => state.nodes.get(name)?.node ?? []);
  return replicaIndexFor(state, search.rules).best(queryOf(state, search, simulated, excluded), nodes)?.node.name;
}

/** All that keeps the replica off one node. */
export function evaluateReplicaNode(
  state: ClusterState,
  search: ReplicaSearch,
  nodeState: NodeState,
  simulated: boolean,
): NodeFit {
  const { node } = nodeState;
  if (isSimulated(node.attributes) !== simulated) {
    const detail = simulated ? 'is real, and the volume is simulated' : 'is simulated';
    return { node: node.name, failures: [{ reason: 'volume-node', detail, remedy: 'add a node' }] };
  }
  const failed = search.rules.checks.filter((check) => !check.admits(node));
  const failures = failed.map((check): Failure => ({ reason: check.reason, ...check.explain(node) }));
  for (const explain of objections(state, search, nodeState)) failures.push(explain());
  return { node: node.name, failures };
}
