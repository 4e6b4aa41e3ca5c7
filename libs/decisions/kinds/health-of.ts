import { clusterHealth, nodeHealth } from '../../model/health/fleet-health.ts';
import type { Health } from '../../model/health/health.ts';
import { addonHealth, appHealth } from '../../model/health/platform-health.ts';
import { podHealth } from '../../model/health/pod-health.ts';
import { runHealth } from '../../model/health/run-health.ts';
import { claimHealth, disksHealth, snapshotHealth, volumeHealth } from '../../model/health/storage-health.ts';
import { autoscalerHealth, cronJobHealth, jobHealth, rollingHealth } from '../../model/health/workload-health.ts';
import { type AnyObject, type Kind, kindOf, kinds, type ObjectOf } from '../../model/resources/kinds.ts';

type Judge<Item> = (object: Item, nowMs: number) => Health;

function judged<Of extends Kind>(kind: Of, judge: Judge<ObjectOf<Of>>): [Kind, Judge<AnyObject>] {
  return [kind, (object, nowMs) => judge(object as ObjectOf<Of>, nowMs)];
}

const judges = new Map([
  judged(kinds.Node, nodeHealth),
  judged(kinds.Cluster, clusterHealth),
  judged(kinds.Pod, podHealth),
  judged(kinds.Deployment, rollingHealth),
  judged(kinds.StatefulSet, rollingHealth),
  judged(kinds.DaemonSet, rollingHealth),
  judged(kinds.Job, jobHealth),
  judged(kinds.CronJob, cronJobHealth),
  judged(kinds.HorizontalPodAutoscaler, autoscalerHealth),
  judged(kinds.App, appHealth),
  judged(kinds.Addon, addonHealth),
  judged(kinds.PersistentVolumeClaim, claimHealth),
  judged(kinds.PersistentVolume, volumeHealth),
  judged(kinds.VolumeSnapshot, snapshotHealth),
  judged(kinds.NodeLocalStorage, disksHealth),
  judged(kinds.Release, runHealth),
  judged(kinds.Operation, runHealth),
  judged(kinds.VolumeMove, runHealth),
]);

export const kindsWithHealth: readonly Kind[] = [...judges.keys()];

/** From the object alone, so whoever may read it gets the same answer. Undefined for a kind that has no health. */
export function healthOf(object: AnyObject, nowMs = Date.now()): Health | undefined {
  return judges.get(kindOf(object))?.(object, nowMs);
}
