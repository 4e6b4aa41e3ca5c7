import { hasCode } from '../../../../libs/basics/errors/berth-error.ts';
import type { KubeClient } from '../../../../libs/client/kubernetes/client.ts';
import { type KubePod, kubeKey, pathOf } from '../../../../libs/client/kubernetes/objects.ts';
import type { Watcher } from '../../../../libs/client/kubernetes/watcher.ts';
import type { NewEvent } from '../../../../libs/model/resources/event-recorder.ts';
import { createTaskQueue } from '../../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';

/** Events are best effort. Past this many unsent, new ones are dropped. */
const EVENTS_MAX = 10_000;
const NOTE_MAX_BYTES = 1_000;

/** Shows the scheduler's decisions to the cluster's users. No method waits for its write. */
export interface DecisionReporter {
  unschedulable(key: string, message: string): void;
  scheduled(pod: KubePod, node: string): void;
  preempted(victim: KubePod, by: KubePod, node: string): void;
}

type EventFields = Omit<NewEvent, 'about'>;

/** Writes the PodScheduled condition and events, as kube-scheduler does. */
export function startDecisionReporter(
  term: Term,
  { client, pods, schedulerName }: { client: KubeClient; pods: Watcher<KubePod>; schedulerName: string },
): DecisionReporter {
  const reasons = new Map<string, { message: string; isAnnounced: boolean }>();
  const unsent = new Map<string, { namespace: string; body: object }>();
  let serial = 0;

  const events = createTaskQueue({
    workers: 4,
    log: term.log,
    async handle(id) {
      const event = unsent.get(id);
      unsent.delete(id);
      if (event === undefined) return;
      const path = `/apis/events.k8s.io/v1/namespaces/${event.namespace}/events`;
      await client.call('POST', path, event).catch((err) => term.log.debug({ err }, 'an event was not stored'));
    },
  });

  function emit({ metadata: { name, namespace = '', uid } }: KubePod, action: string, report: EventFields): void {
    if (unsent.size >= EVENTS_MAX) return;
    const id = String(++serial);
    const body = {
      metadata: { generateName: `${name.slice(0, 50).replace(/[.-]+$/, '')}-` },
      eventTime: new Date().toISOString().replace('Z', '000Z'),
      reportingController: schedulerName,
      reportingInstance: `berth-${term.id}`,
      regarding: { apiVersion: 'v1', kind: 'Pod', namespace, name, uid },
      action,
      type: report.type,
      reason: report.reason,
      note: Buffer.from(report.message).subarray(0, NOTE_MAX_BYTES).toString(),
    };
    unsent.set(id, { namespace, body });
    events.add(id);
  }

  async function explain(key: string): Promise<void> {
    const [pod, reason] = [pods.items.get(key), reasons.get(key)];
    // The API server writes the condition of a pod that has gates.
    if (!pod || !reason || pod.spec.nodeName || pod.spec.schedulingGates?.length) return;
    const { message } = reason;
    const earlier = pod.status?.conditions?.find(({ type }) => type === 'PodScheduled');
    if (earlier?.message === message) return;
    const lastTransitionTime = earlier?.lastTransitionTime ?? new Date().toISOString();
    const condition = { type: 'PodScheduled', status: 'False', reason: 'Unschedulable', message, lastTransitionTime };
    // The patch names the pod's version, so it cannot land after the bind and contradict it.
    const body = { metadata: { resourceVersion: pod.metadata.resourceVersion }, status: { conditions: [condition] } };
    try {
      await client.call('PATCH', `${pathOf('pods', key)}/status`, { body, patch: 'strategic-merge' });
    } catch (error) {
      // The pod has changed, and the watch will queue it again.
      if (hasCode(error, 'Aborted', 'NotFound')) return;
      throw error;
    }
    if (!reason.isAnnounced) emit(pod, 'Scheduling', { type: 'Warning', reason: 'FailedScheduling', message });
    reason.isAnnounced = true;
  }

  const conditions = createTaskQueue({ handle: explain, workers: 4, log: term.log });
  pods.onChange((key, next) => {
    if (next === undefined || next.spec.nodeName) reasons.delete(key);
    else if (reasons.has(key)) conditions.add(key);
  });
  term.addRunnable('events', events);
  term.addRunnable('conditions', conditions);

  return {
    unschedulable(key, message) {
      if (reasons.get(key)?.message === message) return;
      reasons.set(key, { message, isAnnounced: false });
      conditions.add(key);
    },
    scheduled(pod, node) {
      const message = `Successfully assigned ${kubeKey(pod.metadata)} to ${node}`;
      emit(pod, 'Binding', { type: 'Normal', reason: 'Scheduled', message });
    },
    preempted(victim, by, node) {
      const message = `Preempted by pod ${by.metadata.uid} on node ${node}`;
      emit(victim, 'Preempting', { type: 'Normal', reason: 'Preempted', message });
    },
  };
}

/** Reports in Berth's own events what would be done, and then what the cluster's scheduler did. */
export function startObserveMode(pods: Watcher<KubePod>, report: (report: EventFields) => void): DecisionReporter {
  const choices = new Map<string, string>();
  const reasons = new Map<string, string>();
  pods.onChange((key, next) => {
    const [ours, theirs] = [choices.get(key), next?.spec.nodeName];
    if (next !== undefined && !theirs) return;
    choices.delete(key);
    reasons.delete(key);
    if (!ours || !theirs) return;
    const message = `${key} was bound to ${theirs}, and Berth chose ${ours}`;
    report({ type: 'Normal', reason: ours === theirs ? 'Agreed' : 'Differed', message });
  });
  return {
    unschedulable(key, message) {
      if (reasons.get(key) === message) return;
      reasons.set(key, message);
      report({ type: 'Warning', reason: 'WouldWait', message: `${key}: ${message}` });
    },
    scheduled(pod, node) {
      choices.set(kubeKey(pod.metadata), node);
      report({ type: 'Normal', reason: 'WouldBind', message: `${kubeKey(pod.metadata)} would go to ${node}` });
    },
    preempted(victim, by, node) {
      const message = `${kubeKey(victim.metadata)} would be evicted from ${node} for ${kubeKey(by.metadata)}`;
      report({ type: 'Warning', reason: 'WouldPreempt', message });
    },
  };
}
