import { openSync, readFileSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import type { Happening, Mark, PodMark } from './history.ts';

const COLLECT_PERIOD_MS = 25;

export interface Recorder {
  /** Pods and commands append their marks here. */
  readonly marksFile: string;
  record(happening: Happening): void;
  /** By their own word, the pods that are running, by PID. */
  readonly running: ReadonlyMap<number, PodMark>;
  hasStarted(podName: string): boolean;
  /** Whether pods of this name have started on more than one node. */
  hasMoved(podName: string): boolean;
  /** Ends the history. No mark is taken in once `look` has begun, so all are of things that it can see. */
  recordLast(look: () => Happening): void;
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

  function append(happening: Happening): void {
    writeSync(history, `${JSON.stringify({ atMs: performance.now(), ...happening })}\n`);
    if (happening.type === 'pod-started') {
      running.set(happening.pid, happening);
      nodesByPodName.set(happening.name, (nodesByPodName.get(happening.name) ?? new Set()).add(happening.node));
    } else if (happening.type === 'pod-stopped') running.delete(happening.pid);
    else if (happening.type === 'powered-off') {
      for (const { pid, node } of running.values()) if (node === happening.node) running.delete(pid);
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
    hasMoved: (podName) => (nodesByPodName.get(podName)?.size ?? 0) > 1,
    record(happening) {
      if (hasEnded) return;
      collectMarks();
      append(happening);
    },
    recordLast(look) {
      clearInterval(timer);
      collectMarks();
      append(look());
      hasEnded = true;
    },
  };
}
