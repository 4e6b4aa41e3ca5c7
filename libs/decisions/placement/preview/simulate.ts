import { create } from '@bufbuild/protobuf';
import { type Node, NodeSchema, NodeStatusSchema } from '../../../../gen/berth/v1/cluster_pb.ts';
import { type Pod, PodSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { PriorityClassSchema } from '../../../../gen/berth/v1/scheduling_pb.ts';
import { isFinal } from '../../../model/pods/pod-record.ts';
import type { AnyObject } from '../../../model/resources/kinds.ts';
import { findCondition, metaOf } from '../../../model/resources/metadata.ts';
import { ISOLATED_PROCESS } from '../../../model/tenants/namespaces.ts';
import { builtInClass } from '../../../model/volumes/new-claims.ts';
import { DiskLedger } from '../disks/ledger.ts';
import { isStorageObject } from '../disks/storage-index.ts';
import { describeVerdict, judgeNodes } from '../explain/node-fit.ts';
import { type PlacementNode, toPlacementNode } from '../node.ts';
import { prioritiesFrom } from '../pod.ts';
import { Scheduler } from '../scheduler.ts';
import { Fleet, type Strategy } from '../state/cluster-state.ts';
import { fromManifest, objectsOf, type Preview, preview, runToEnd, type Waiting } from './preview.ts';

const DEFAULT_POD_LIMIT = '110';

export interface Simulation extends Preview {
  /** As it is once everything has been placed. */
  readonly fleet: Fleet;
}

/** A manifest's status stands in for the node's offer. What it leaves out is as on an ordinary machine. */
function fromNodeManifest(node: Node): PlacementNode {
  const { capacity, allocatable, runtimes = [], conditions } = node.status ?? {};
  const offered = create(NodeStatusSchema, {
    allocatable: { pods: DEFAULT_POD_LIMIT, ...capacity, ...allocatable },
    runtimes: runtimes.length > 0 ? runtimes : ['process', 'container', ISOLATED_PROCESS],
  });
  const offering = (findCondition(conditions, 'Ready')?.status ?? 'True') === 'True';
  return { ...toPlacementNode(node, offered), offering };
}

/** The files may be a Kubernetes cluster's, so claims of other provisioners, or of no class, are taken to be served. */
function ledgerOf(objects: readonly AnyObject[]): DiskLedger {
  const ledger = new DiskLedger({ leavesForeign: true, readsTemplates: true });
  for (const object of objects.filter(isStorageObject)) ledger.set(object);
  const { inventories, classes } = ledger.catalogue;
  const builtIn = builtInClass();
  const hasDirectories = [...inventories.values()].some(({ pools }) => pools.some(({ type }) => type === 'Directory'));
  if (!hasDirectories || classes.has(metaOf(builtIn).name)) return ledger;
  if (ledger.catalogue.classNamed(undefined)) metaOf(builtIn).annotations = {};
  ledger.set(builtIn);
  return ledger;
}

/** Places the pods and workloads among some admitted objects on the Nodes among them. */
export function simulate(objects: readonly AnyObject[], strategy: Strategy = 'spread'): Simulation {
  const fleet = new Fleet(strategy, { disks: ledgerOf(objects) });
  const scheduler = new Scheduler(fleet);
  const priorities = prioritiesFrom(objectsOf(objects, PriorityClassSchema));
  for (const node of objectsOf(objects, NodeSchema)) fleet.setNode(fromNodeManifest(node));

  const live = objectsOf(objects, PodSchema).filter((pod) => !isFinal(pod.status));
  const isPlaced = (pod: Pod): boolean => Boolean(pod.spec?.nodeName);
  const incumbents = live.filter(isPlaced).flatMap((each) => {
    const pod = fromManifest(each, priorities);
    fleet.place(pod, pod.spec.nodeName);
    // The files are one moment: a pod that is stopping in them keeps its room.
    return pod.terminating ? [] : [{ pod, revision: undefined, createdAt: metaOf(each).creationTimestamp }];
  });
  const newPods = live.filter((pod) => !isPlaced(pod) && metaOf(pod).deletionTimestamp === '');
  return { fleet, ...runToEnd(preview({ scheduler, incumbents, objects, newPods, priorities })) };
}

/** Why the pods are not on each node, in order of node name. */
export function reasonsByNode(fleet: Fleet, { pods: [pod], obstacle }: Waiting): Record<string, string> {
  const verdicts = judgeNodes(fleet, pod).sort((a, b) => (a.node < b.node ? -1 : 1));
  return Object.fromEntries(
    verdicts.map((verdict) => [
      verdict.node,
      verdict.misses.length === 0 && obstacle !== '' ? obstacle : `${verdict.node} ${describeVerdict(verdict)}`,
    ]),
  );
}
