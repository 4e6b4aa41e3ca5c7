import { eventsOf, type PodMark } from '../history.ts';
import { type HistoryCheck, timeOf, withRunningPods } from './check.ts';

/** Nothing in the load ever asks for one of these pods to stop. */
export const isSteady = ({ app }: Pick<PodMark, 'app'>): boolean => app.startsWith('steady');

export const noRunningPodIsRestarted: HistoryCheck = (history) => {
  const violations: string[] = [];
  /** The pods that have had their one start since their machine last came up, each with its node. */
  const started = new Map<string, string>();
  let survivors = 0;
  for (const [event, running] of withRunningPods(history)) {
    if (event.type === 'powered-off') {
      for (const [uid, node] of started) if (node === event.node) started.delete(uid);
    } else if (event.type === 'pod-started') {
      if (started.has(event.uid)) violations.push(`${event.name} started again at ${timeOf(event)}`);
      started.set(event.uid, event.node);
    } else if (event.type === 'pod-stopped' && isSteady(event)) {
      violations.push(`${event.name} was stopped at ${timeOf(event)}`);
    } else if (event.type === 'ended') {
      for (const { name, pid } of running.filter(isSteady)) {
        if (event.livePids.includes(pid)) survivors++;
        else violations.push(`the process ${pid} of ${name} is gone`);
      }
    }
  }
  return { evidence: { 'steady pods alive at the end': survivors }, violations };
};

export const aCutOffAgentRestartsItsPods: HistoryCheck = (history) => {
  const violations: string[] = [];
  const owed = new Map<string, PodMark[]>();
  let reboots = 0;
  for (const [event, running] of withRunningPods(history)) {
    if (event.type !== 'powered-off' && event.type !== 'reconnected') continue;
    const here = running.filter((pod) => pod.node === event.node && isSteady(pod));
    if (event.type === 'powered-off') {
      owed.set(event.node, here);
      continue;
    }
    const before = owed.get(event.node) ?? [];
    if (before.length > 0) reboots++;
    for (const { name } of before.filter(({ uid }) => !here.some((pod) => pod.uid === uid)))
      violations.push(`${name} was not running when ${event.node} was reconnected at ${timeOf(event)}`);
  }
  return { evidence: { reboots }, violations };
};

export const noCommandRunsTwice: HistoryCheck = (history) => {
  const seen = new Set<string>();
  const violations: string[] = [];
  for (const run of eventsOf(history, 'command-ran')) {
    const name = `${run.operation} on ${run.node}`;
    if (seen.has(name)) violations.push(`${name} ran again at ${timeOf(run)}`);
    seen.add(name);
  }
  return { evidence: { commands: seen.size }, violations };
};

export const theClusterRecovers: HistoryCheck = (history) => ({
  evidence: { faults: eventsOf(history, 'fault').length, 'runs to the end': eventsOf(history, 'ended').length },
  violations: [
    ...eventsOf(history, 'crashed').map((crash) => `${crash.member} crashed at ${timeOf(crash)}: ${crash.lastWords}`),
    ...eventsOf(history, 'abandoned').map((end) => `the run was given up at ${timeOf(end)}: ${end.reason}`),
  ],
});
