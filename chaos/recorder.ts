import { openSync, readFileSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import type { Mark, Observation, PodMark } from './history.ts';

const COLLECT_PERIOD_MS = 25;

export interface Recorder {
  /** Pods and commands append their marks to this file. */
  readonly marksFile: string;
  record(observation: Observation): void;
  /** The pods that are running according to their own marks, by PID. */
  readonly running: ReadonlyMap<number, PodMark>;
  hasStarted(podName: string): boolean;
  /** The replicated volume's writer that was last heard from. */
  lastWriter(): PodMark | undefined;
  /** Whether pods of this name have started on more than one node. */
  hasMoved(podName: string): boolean;
  /** Ends the history. No mark is collected once `look` has begun, so `look` sees the effect of each. */
  recordLast(look: () => Observation): void;
}

export const historyFile = (folder: string): string => join(folder, 'history.jsonl');

export function openRecorder(folder: string): Recorder {
  const marksFile = join(folder, 'marks.jsonl');
  const history = openSync(historyFile(folder), 'w');
  const marks = openSync(marksFile, 'w+');
  const running = new Map<number, PodMark>();
  const nodesByPodName = new Map<string, Set<string>>();
  let unfinishedLine = '';
  let hasEnded = false;
  let lastWriter: PodMark | undefined;

  function append(observation: Observation): void {
    writeSync(history, `${JSON.stringify({ atMs: performance.now(), ...observation })}\n`);
    if (observation.type === 'pod-started') {
      running.set(observation.pid, observation);
      nodesByPodName.set(observation.name, (nodesByPodName.get(observation.name) ?? new Set()).add(observation.node));
    } else if (observation.type === 'pod-stopped') running.delete(observation.pid);
    else if (observation.type === 'writer-alive') lastWriter = observation;
    else if (observation.type === 'powered-off') {
      for (const { pid, node } of running.values()) if (node === observation.node) running.delete(pid);
    }
  }

  function collectMarks(): void {
    // A read from a descriptor goes on from where the last one ended.
    const lines = (unfinishedLine + readFileSync(marks, 'utf8')).split('\n');
    unfinishedLine = lines.pop() ?? '';
    for (const line of lines) append(JSON.parse(line) as Mark);
  }

  const timer = setInterval(collectMarks, COLLECT_PERIOD_MS);
  return {
    marksFile,
    running,
    hasStarted: (podName) => nodesByPodName.has(podName),
    lastWriter: () => lastWriter,
    hasMoved: (podName) => (nodesByPodName.get(podName)?.size ?? 0) > 1,
    record(observation) {
      if (hasEnded) return;
      collectMarks();
      append(observation);
    },
    recordLast(look) {
      clearInterval(timer);
      collectMarks();
      append(look());
      hasEnded = true;
    },
  };
}
