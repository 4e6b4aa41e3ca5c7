// The node runs each hook at most once, so a step that is repeated, by any leader, only asks how it went.

import { create } from '@bufbuild/protobuf';
import { type BackupHook, type HookedPod, HookedPodSchema } from '../../../gen/berth/v1/backup_policy_pb.ts';
import { messageOf, refuse } from '../../../libs/basics/errors/berth-error.ts';
import { holdsCapacity, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { containerStatusesOf } from '../../../libs/model/pods/pod-state.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { claimNamespaceOf, HOOK_STEP, hasHooks, hookTimeoutSeconds } from '../../../libs/model/volumes/backup-runs.ts';
import { claimNameOf } from '../../../libs/model/volumes/claims.ts';
import { type BackupState, withWarnings } from './backup-state.ts';

const HOOKED_PODS_MAX = 32;
/** A node that hears nothing for this long runs the after-hook itself, so no pod stays paused for want of a controller. */
const SILENCE_MS = 120_000;

interface HookOutcome {
  readonly pod: HookedPod;
  readonly state: 'running' | 'unreachable' | 'succeeded' | 'skipped' | 'failed';
  readonly message: string;
}

function isRunning(pod: PodRecord, container: string): boolean {
  const status = containerStatusesOf(pod.status).find(({ name }) => name === container);
  return holdsCapacity(pod) && status?.state?.running !== undefined;
}

/** Empty if the pod has no container for the hook. */
function containerFor(hook: BackupHook | undefined, { metadata, spec }: PodRecord, claims: readonly string[]): string {
  const volumes = spec.volumes.filter((volume) => claims.includes(claimNameOf(metadata.name, volume) ?? ''));
  const sidecars = spec.initContainers.filter(({ restartPolicy }) => restartPolicy === 'Always');
  const chosen = [...spec.containers, ...sidecars].find(({ name, volumeMounts, volumeDevices }) =>
    hook?.container
      ? name === hook.container
      : [...volumeMounts, ...volumeDevices].some((mount) => volumes.some((volume) => volume.name === mount.name)),
  );
  return (hook && chosen?.name) ?? '';
}

export function podsToHook({ backup, context }: BackupState): HookedPod[] {
  const { claims = [], beforeSnapshot, afterSnapshot } = backup.spec ?? {};
  if (!hasHooks(backup.spec)) return [];
  const users = claims.flatMap((claim) => context.view.usersOf(`${claimNamespaceOf(backup)}/${claim}`));
  const running = [...new Set(users)].filter((pod) => holdsCapacity(pod) && pod.status?.phase === 'Running');
  const hooked = running.flatMap((pod) => {
    const [beforeContainer, afterContainer] = [beforeSnapshot, afterSnapshot].map((hook) =>
      containerFor(hook, pod, claims),
    );
    if ((beforeSnapshot && !beforeContainer) || (afterSnapshot && !afterContainer)) return [];
    const { name, uid } = pod.metadata;
    return create(HookedPodSchema, { name, uid, node: pod.node, beforeContainer, afterContainer });
  });
  // Another pod may share the claim without having the hook's container, but a misspelt name must not pass unseen.
  const named = new Set([beforeSnapshot?.container, afterSnapshot?.container].filter(Boolean));
  if (running[0] && hooked.length === 0 && named.size > 0) {
    refuse(`its hooks name the container ${[...named].join(' and ')}, which pod ${running[0].metadata.name} lacks`);
  }
  if (hooked.length > HOOKED_PODS_MAX) refuse(`hooks run in at most ${HOOKED_PODS_MAX} pods, not ${hooked.length}`);
  return hooked;
}

async function runHook({ backup, context }: BackupState, pod: HookedPod, isAfter: boolean): Promise<HookOutcome> {
  const outcome = (state: HookOutcome['state'], what: string): HookOutcome => {
    return { pod, state, message: `${isAfter ? 'afterSnapshot' : 'beforeSnapshot'} in pod ${pod.name} ${what}` };
  };
  const container = isAfter ? pod.afterContainer : pod.beforeContainer;
  if (container === '') return outcome('succeeded', '');
  const namespace = claimNamespaceOf(backup);
  const stored = context.view.pod(`${namespace}/${pod.name}`);
  if (stored?.metadata.uid !== pod.uid || !isRunning(stored, container)) {
    return outcome('skipped', `was skipped: container ${container} is not running`);
  }
  const commandOf = (hook: BackupHook | undefined, container: string) =>
    hook && { container, command: hook.command, timeoutSeconds: hookTimeoutSeconds(hook) };
  try {
    const { done, failure } = await context.runStep(pod.node, HOOK_STEP, {
      ...{ backup: metaOf(backup).uid, namespace, pod: pod.name, podUid: pod.uid, isAfter },
      before: commandOf(backup.spec?.beforeSnapshot, pod.beforeContainer),
      after: commandOf(backup.spec?.afterSnapshot, pod.afterContainer),
      silenceMilliseconds: SILENCE_MS,
    });
    if (!done) return outcome('running', 'is running');
    return failure ? outcome('failed', failure.slice(0, 2_048)) : outcome('succeeded', '');
  } catch (error) {
    return outcome('unreachable', `could not be run: ${messageOf(error)}`);
  }
}

export interface HooksProgress {
  /** The pods in which the hook has not ended. */
  readonly remaining: HookedPod[];
  readonly failure: string | undefined;
  readonly unreachable: string | undefined;
  readonly running: string | undefined;
  /** The Backup's, with the hooks that were skipped. */
  readonly warning: string;
}

export async function runHooks(state: BackupState, which: 'before' | 'after'): Promise<HooksProgress> {
  const { hookedPods, warning } = state.status;
  const outcomes = await Promise.all(hookedPods.map((pod) => runHook(state, pod, which === 'after')));
  const those = (...states: HookOutcome['state'][]) => outcomes.filter((each) => states.includes(each.state));
  return {
    remaining: those('running', 'unreachable').map(({ pod }) => pod),
    failure: those('failed')[0]?.message,
    unreachable: those('unreachable')[0]?.message,
    running: those('running')[0]?.message,
    warning: withWarnings(warning, ...those('skipped').map(({ message }) => message)),
  };
}
