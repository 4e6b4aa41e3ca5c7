import { create } from '@bufbuild/protobuf';
import { PodSpecSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import type { DaemonSet, Deployment, Job, StatefulSet } from '../../../../gen/berth/v1/workload_pb.ts';
import { kindOf } from '../../../model/resources/kinds.ts';
import { findCondition, keyOf, metaOf } from '../../../model/resources/metadata.ts';
import { missingClaims } from '../../../model/volumes/new-claims.ts';
import { boundsOf } from '../../../model/workloads/bounds.ts';
import { planDaemonSet } from '../../../model/workloads/daemon-set-plan.ts';
import { planDeployment } from '../../../model/workloads/deployment-plan.ts';
import { ordinalOf, type PodSlot, podMaker } from '../../../model/workloads/new-pod.ts';
import { countOf } from '../../../model/workloads/replica.ts';
import { planStatefulSet } from '../../../model/workloads/stateful-set-plan.ts';
import { storedTemplateOf, templateHash } from '../../../model/workloads/template.ts';
import { replicasOf, type Workload } from '../../../model/workloads/workload.ts';
import { mayRunOnChecks } from '../constraints/eligibility.ts';
import type { PlacementNode } from '../node.ts';
import { appName, NEW_POD, type PlacementPod, type Priorities } from '../pod.ts';
import type { PreviewCluster, PreviewReplica } from './preview-cluster.ts';

const REPLACED = 'replaced by the update';
const NOT_WANTED = 'no longer wanted';

/** Simulates one workload's controller. */
export interface PreviewRollout {
  readonly app: string;
  /** Starts and stops the pods that are due now. */
  advance(): void;
  /** For the end of the preview: the pods that were never started because an earlier one waits. */
  heldBack?(): PlacementPod[];
  /** For the end of the preview: what an operator should know, such as that the update cannot finish. */
  warning?(): string | undefined;
}

function prepare(workload: Workload, cluster: PreviewCluster, priorities: Priorities) {
  const { namespace, name } = metaOf(workload);
  const app = appName(namespace, kindOf(workload).name, name);
  const revision = templateHash(workload);
  const { template } = storedTemplateOf(workload, 1);
  const spec = template?.spec ?? create(PodSpecSchema);
  const shared = metaOf(template ?? {}).labels;
  const make = podMaker(workload, revision);
  let made = 0;

  function podFor(slot: PodSlot): PlacementPod {
    const metadata = metaOf(make({ ...slot, suffix: made++ }));
    const labels = slot.index === undefined ? shared : { ...shared, ...metadata.labels };
    if (workload.$typeName === 'berth.v1.StatefulSet') {
      const { disks } = cluster.scheduler.state;
      const exists = (key: string): boolean => disks.storageIndex.claims.has(key);
      for (const claim of missingClaims(metadata, { spec, set: workload, exists })) disks.set(claim);
    }
    const requiredNode = spec.nodeName || (slot.requiredNode ?? '');
    const identity = { key: keyOf(metadata), uid: `${app} ${made}`, namespace, app };
    return { ...NEW_POD, ...identity, ...priorities(spec), labels, spec, requiredNode };
  }

  const start = (slot: PodSlot): void => cluster.start(podFor(slot), revision);
  return { app, revision, spec, podFor, cluster, start, replicas: () => cluster.replicasOf(app, revision) };
}

type WorkloadPods = ReturnType<typeof prepare>;

function stallWarning({ replicas, revision }: WorkloadPods, fix: string): string | undefined {
  const old = countOf(replicas(), (pod) => pod.revision !== revision);
  const stuck = replicas().some((pod) => pod.revision === revision && pod.node === '');
  if (old === 0 || !stuck) return undefined;
  return `the update would stall with ${old} still on the old template, since a new pod fits nowhere${fix}`;
}

function deploymentRollout(workload: Deployment, pods: WorkloadPods): PreviewRollout {
  const { app, revision, cluster } = pods;
  const desired = replicasOf(workload);
  const recreate = workload.spec?.strategy?.type === 'Recreate';
  const bounds = recreate ? { maxSurge: 0, maxUnavailable: 0 } : boundsOf(workload, desired);
  const isHeld = Boolean(workload.spec?.paused) && pods.replicas().some((pod) => pod.revision !== revision);
  const fix = '; set maxUnavailable to 1 or more, or use the Recreate strategy, so that an old pod makes way first';
  return {
    app,
    advance() {
      if (isHeld) return;
      const step = planDeployment(pods.replicas(), { ...bounds, desired, revision, updated: desired, recreate });
      for (const old of step.stop) cluster.stop(old.pod, old.revision === revision ? NOT_WANTED : REPLACED);
      for (let started = 0; started < step.startUpdated; started++) pods.start({});
    },
    warning: () =>
      isHeld
        ? 'it is paused part of the way through an update, so its pods are not previewed'
        : stallWarning(pods, bounds.maxUnavailable === 0 && !recreate ? fix : ''),
  };
}

function statefulSetRollout(workload: StatefulSet, pods: WorkloadPods): PreviewRollout {
  const { app, revision } = pods;
  const desired = replicasOf(workload);
  const { podManagementPolicy, updateStrategy } = workload.spec ?? {};
  const goal = {
    desired,
    revision,
    currentRevision: workload.status?.currentRevision || revision,
    ordered: podManagementPolicy !== 'Parallel',
    partition: updateStrategy?.rollingUpdate?.partition ?? 0,
    maxUnavailable: updateStrategy?.type === 'OnDelete' ? 0 : boundsOf(workload, desired).maxUnavailable,
  };
  return {
    app,
    advance() {
      const { start, stop } = planStatefulSet(pods.replicas(), goal);
      for (const { pod, name } of stop) pods.cluster.stop(pod, ordinalOf(name) < desired ? REPLACED : NOT_WANTED);
      for (const { index } of start) pods.start({ index });
    },
    heldBack() {
      const { start } = planStatefulSet(pods.replicas(), { ...goal, ordered: false });
      return start.map(({ index }) => pods.podFor({ index }));
    },
    warning: () => stallWarning(pods, ''),
  };
}

function daemonSetRollout(workload: DaemonSet, pods: WorkloadPods): PreviewRollout {
  const { app, revision, spec, cluster } = pods;
  const nodes = Array.from(cluster.scheduler.state.nodes.values(), ({ node }) => node);
  const allowing = (running: boolean): PlacementNode[] => {
    const checks = mayRunOnChecks(spec, running);
    return nodes.filter((node) => checks.every((check) => check.admits(node)));
  };
  const mayStart = allowing(false).flatMap(({ name, offering }) => (offering ? [name] : []));
  const mayStay = new Set(allowing(true).map(({ name }) => name));
  const onDelete = workload.spec?.updateStrategy?.type === 'OnDelete';
  const bounds = onDelete ? { maxSurge: 0, maxUnavailable: 0 } : boundsOf(workload, mayStart.length);
  return {
    app,
    advance() {
      const podsByNode = new Map<string, PreviewReplica[]>(mayStart.map((name) => [name, []]));
      for (const replica of pods.replicas()) {
        const node = replica.pod.requiredNode || replica.node;
        if (mayStay.has(node)) podsByNode.get(node)?.push(replica);
        else cluster.stop(replica.pod, NOT_WANTED);
      }
      const { start, stop } = planDaemonSet(podsByNode, { ...bounds, revision });
      for (const { pod } of stop) cluster.stop(pod, REPLACED);
      for (const requiredNode of start) pods.start({ requiredNode });
    },
    warning: () => stallWarning(pods, ''),
  };
}

/** Previews only the pods that start at once, since it is not known when they will end. */
function jobRollout({ spec, status }: Job, pods: WorkloadPods): PreviewRollout {
  const { parallelism = 1, completions = parallelism, completionMode, suspend } = spec ?? {};
  const hasEnded = ['Complete', 'Failed'].some((type) => findCondition(status?.conditions, type)?.status === 'True');
  const succeeded = status?.succeeded ?? 0;
  const desired = suspend || hasEnded ? 0 : Math.max(0, Math.min(parallelism, completions - succeeded));
  return {
    app: pods.app,
    advance() {
      const replicas = pods.replicas();
      for (const { pod } of replicas.slice(desired)) pods.cluster.stop(pod, NOT_WANTED);
      for (let active = replicas.length; active < desired; active++) {
        pods.start(completionMode === 'Indexed' ? { index: succeeded + active } : {});
      }
    },
  };
}

export function rolloutOf(workload: Workload, cluster: PreviewCluster, priorities: Priorities): PreviewRollout {
  const pods = prepare(workload, cluster, priorities);
  switch (workload.$typeName) {
    case 'berth.v1.Deployment':
      return deploymentRollout(workload, pods);
    case 'berth.v1.StatefulSet':
      return statefulSetRollout(workload, pods);
    case 'berth.v1.DaemonSet':
      return daemonSetRollout(workload, pods);
    case 'berth.v1.Job':
      return jobRollout(workload, pods);
  }
}
