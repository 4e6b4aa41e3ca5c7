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
import { lastingChecks } from '../constraints/eligibility.ts';
import type { PlacementNode } from '../node.ts';
import { appName, NEW_POD, type PlacementPod, type Priorities } from '../pod.ts';
import type { Stage } from './preview-cluster.ts';

const REPLACED = 'replaced by the update';
const NOT_WANTED = 'no longer wanted';

/** What one workload's controller would do, a step at a time. */
export interface Rollout {
  readonly app: string;
  /** Starts and stops the pods that are due now. */
  advance(): void;
  /** Once nothing moves any more: the pods that were never started because an earlier one waits. */
  heldBack?(): PlacementPod[];
  /** Once nothing moves any more: what an operator should know, such as that the update cannot finish. */
  warning?(): string | undefined;
}

function prepare(workload: Workload, stage: Stage, priorities: Priorities) {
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
      const { disks } = stage.scheduler.fleet;
      const exists = (key: string): boolean => disks.catalogue.claims.has(key);
      for (const claim of missingClaims(metadata, { spec, set: workload, exists })) disks.set(claim);
    }
    const requiredNode = spec.nodeName || (slot.requiredNode ?? '');
    const identity = { key: keyOf(metadata), uid: `${app} ${made}`, namespace, app };
    return { ...NEW_POD, ...identity, ...priorities(spec), labels, spec, requiredNode };
  }

  return {
    app,
    revision,
    spec,
    podFor,
    stage,
    start: (slot: PodSlot): void => stage.start(podFor(slot), revision),
    replicas: () => stage.podsOf(app).map((actor) => stage.replicaOf(actor, revision)),
  };
}

type Cast = ReturnType<typeof prepare>;

function stall({ replicas, revision }: Cast, fix: string): string | undefined {
  const old = countOf(replicas(), (pod) => pod.revision !== revision);
  const stuck = replicas().some((pod) => pod.revision === revision && pod.node === '');
  if (old === 0 || !stuck) return undefined;
  return `the update would stall with ${old} still on the old template, since a new pod fits nowhere${fix}`;
}

function deploymentRollout(workload: Deployment, cast: Cast): Rollout {
  const { app, revision, stage } = cast;
  const desired = replicasOf(workload);
  const recreate = workload.spec?.strategy?.type === 'Recreate';
  const bounds = recreate ? { maxSurge: 0, maxUnavailable: 0 } : boundsOf(workload, desired);
  const isHeld = Boolean(workload.spec?.paused) && cast.replicas().some((pod) => pod.revision !== revision);
  const fix = '; set maxUnavailable to 1 or more, or use the Recreate strategy, so that an old pod makes way first';
  return {
    app,
    advance() {
      if (isHeld) return;
      const step = planDeployment(cast.replicas(), { ...bounds, desired, revision, updated: desired, recreate });
      for (const pod of step.stop) stage.stop(pod.actor.pod, pod.revision === revision ? NOT_WANTED : REPLACED);
      for (let started = 0; started < step.startUpdated; started++) cast.start({});
    },
    warning: () =>
      isHeld
        ? 'it is paused part of the way through an update, so its pods are not previewed'
        : stall(cast, bounds.maxUnavailable === 0 && !recreate ? fix : ''),
  };
}

function statefulSetRollout(workload: StatefulSet, cast: Cast): Rollout {
  const { app, revision } = cast;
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
      const { start, stop } = planStatefulSet(cast.replicas(), goal);
      for (const pod of stop) cast.stage.stop(pod.actor.pod, ordinalOf(pod.name) < desired ? REPLACED : NOT_WANTED);
      for (const { index } of start) cast.start({ index });
    },
    heldBack() {
      const { start } = planStatefulSet(cast.replicas(), { ...goal, ordered: false });
      return start.map(({ index }) => cast.podFor({ index }));
    },
    warning: () => stall(cast, ''),
  };
}

function daemonSetRollout(workload: DaemonSet, cast: Cast): Rollout {
  const { app, revision, spec, stage } = cast;
  const nodes = Array.from(stage.scheduler.fleet.hosts.values(), ({ node }) => node);
  const allowing = (running: boolean): PlacementNode[] => {
    const checks = lastingChecks(spec, running);
    return nodes.filter((node) => checks.every((check) => check.admits(node)));
  };
  const mayStart = allowing(false).flatMap(({ name, offering }) => (offering ? [name] : []));
  const mayStay = new Set(allowing(true).map(({ name }) => name));
  const onDelete = workload.spec?.updateStrategy?.type === 'OnDelete';
  const bounds = onDelete ? { maxSurge: 0, maxUnavailable: 0 } : boundsOf(workload, mayStart.length);
  return {
    app,
    advance() {
      const podsByNode = new Map<string, ReturnType<Cast['replicas']>>(mayStart.map((name) => [name, []]));
      for (const replica of cast.replicas()) {
        const home = replica.actor.pod.requiredNode || replica.node;
        if (mayStay.has(home)) podsByNode.get(home)?.push(replica);
        else stage.stop(replica.actor.pod, NOT_WANTED);
      }
      const { start, stop } = planDaemonSet(podsByNode, { ...bounds, revision });
      for (const { actor } of stop) stage.stop(actor.pod, REPLACED);
      for (const requiredNode of start) cast.start({ requiredNode });
    },
    warning: () => stall(cast, ''),
  };
}

/** Only the pods that run at once: when they end is not known. */
function jobRollout({ spec, status }: Job, cast: Cast): Rollout {
  const { parallelism = 1, completions = parallelism, completionMode, suspend } = spec ?? {};
  const hasEnded = ['Complete', 'Failed'].some((type) => findCondition(status?.conditions, type)?.status === 'True');
  const succeeded = status?.succeeded ?? 0;
  const desired = suspend || hasEnded ? 0 : Math.max(0, Math.min(parallelism, completions - succeeded));
  return {
    app: cast.app,
    advance() {
      const replicas = cast.replicas();
      for (const { actor } of replicas.slice(desired)) cast.stage.stop(actor.pod, NOT_WANTED);
      for (let active = replicas.length; active < desired; active++) {
        cast.start(completionMode === 'Indexed' ? { index: succeeded + active } : {});
      }
    },
  };
}

export function rolloutOf(workload: Workload, stage: Stage, priorities: Priorities): Rollout {
  const cast = prepare(workload, stage, priorities);
  switch (workload.$typeName) {
    case 'berth.v1.Deployment':
      return deploymentRollout(workload, cast);
    case 'berth.v1.StatefulSet':
      return statefulSetRollout(workload, cast);
    case 'berth.v1.DaemonSet':
      return daemonSetRollout(workload, cast);
    case 'berth.v1.Job':
      return jobRollout(workload, cast);
  }
}
