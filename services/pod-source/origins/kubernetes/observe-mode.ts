import { type KubePod, kubeKey } from '../../../../libs/client/kubernetes/objects.ts';
import type { Watcher } from '../../../../libs/client/kubernetes/watcher.ts';
import type { DecisionReporter, EventFields } from './decision-reporter.ts';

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
