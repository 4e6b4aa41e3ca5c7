import { create } from '@bufbuild/protobuf';
import { type Node, NodeSchema, NodeStatusSchema } from '../../../../gen/berth/v1/cluster_pb.ts';
import { type Pod, PodSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { PriorityClassSchema } from '../../../../gen/berth/v1/scheduling_pb.ts';
import { POD_NETWORK } from '../../../model/network/addresses.ts';
import { isFinal } from '../../../model/pods/pod-record.ts';
import type { AnyObject } from '../../../model/resources/kinds.ts';
import { findCondition, metaOf } from '../../../model/resources/metadata.ts';
import { ISOLATED_PROCESS } from '../../../model/tenants/namespaces.ts';
import { builtInClass } from '../../../model/volumes/new-claims.ts';
import type { NodeFit } from '../check.ts';
import { DiskLedger } from '../disks/ledger.ts';
import { isStorageObject } from '../disks/storage-index.ts';
import { describeFit } from '../explain/nearest.ts';
import { evaluateNodes } from '../explain/node-fit.ts';
import { type PlacementNode, toPlacementNode } from '../node.ts';
import { type PlacementStrategy, prioritiesFrom } from '../pod.ts';
import { Scheduler } from '../scheduler.ts';
import { ClusterState } from '../state/cluster-state.ts';
import { fromManifest, objectsOf, type PendingGroup, type Preview, preview, runToEnd } from './preview.ts';

const DEFAULT_POD_LIMIT = '110';

export interface Simulation extends Preview {
  /** The state once everything has been placed. */
  readonly state: ClusterState;
}

/** A Node's status serves as its offer. Fields that it omits default to those of an ordinary machine. */
function fromNodeManifest(node: Node): PlacementNode {
  const { capacity, allocatable, runtimes = [], conditions } = node.status ?? {};
  const offered = create(NodeStatusSchema, {
    allocatable: { pods: DEFAULT_POD_LIMIT, ...capacity, ...allocatable },
    runtimes: runtimes.length > 0 ? runtimes : ['process', 'container', ISOLATED_PROCESS, POD_NETWORK],
  });
  const offering = (findCondition(conditions, 'Ready')?.status ?? 'True') === 'True';
  return { ...toPlacementNode(node, offered), offering };
}

/** The files may come from Kubernetes, so claims of other provisioners, or of no class, are assumed to be served. */
function ledgerOf(objects: readonly AnyObject[]): DiskLedger {
  const ledger = new DiskLedger({ allowsForeignVolumes: true, assumesClaimsExist: true, keepsReplicas: true });
  for (const object of objects.filter(isStorageObject)) ledger.set(object);
  const { inventories, classes } = ledger.storageIndex;
  const builtIn = builtInClass();
  const hasDirectories = [...inventories.values()].some(({ pools }) => pools.some(({ type }) => type === 'Directory'));
  if (!hasDirectories || classes.has(metaOf(builtIn).name)) return ledger;
  if (ledger.storageIndex.classNamed(undefined)) metaOf(builtIn).annotations = {};
  ledger.set(builtIn);
  return ledger;
}

/** Places the pods and workloads among some admitted objects on the Nodes among them. */
export function simulate(objects: readonly AnyObject[], strategy: PlacementStrategy = 'spread'): Simulation {
  const state = new ClusterState(strategy, { disks: ledgerOf(objects) });
  const scheduler = new Scheduler(state);
  const priorities = prioritiesFrom(objectsOf(objects, PriorityClassSchema));
  for (const node of objectsOf(objects, NodeSchema)) state.setNode(fromNodeManifest(node));

  const live = objectsOf(objects, PodSchema).filter((pod) => !isFinal(pod.status));
  const isPlaced = (pod: Pod): boolean => Boolean(pod.spec?.nodeName);
  const existingPods = live.filter(isPlaced).flatMap((each) => {
    const pod = fromManifest(each, priorities);
    state.place(pod, pod.spec.nodeName);
    // The files show one moment, so a pod that is stopping in them never exits and stays charged.
    return pod.terminating ? [] : [{ pod, createdAt: metaOf(each).creationTimestamp }];
  });
  const newPods = live.filter((pod) => !isPlaced(pod) && metaOf(pod).deletionTimestamp === '');
  return { state, ...runToEnd(preview({ scheduler, existingPods, objects, newPods, priorities })) };
}

/** For each node, in order of name, why the group's pods are not on it. */
export function reasonsByNode(state: ClusterState, { pods: [pod], obstacle }: PendingGroup): Record<string, string> {
  const fits = evaluateNodes(state, pod).sort((a, b) => (a.node < b.node ? -1 : 1));
  const reasonOf = (fit: NodeFit): string =>
    (fit.failures.length === 0 && obstacle) || `${fit.node} ${describeFit(fit)}`;
  return Object.fromEntries(fits.map((fit) => [fit.node, reasonOf(fit)]));
}
