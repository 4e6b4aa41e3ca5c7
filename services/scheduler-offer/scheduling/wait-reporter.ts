import { chunksOf } from '../../../libs/basics/async/chunks.ts';
import { sleep } from '../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../libs/basics/async/wakeup.ts';
import { getOrAdd } from '../../../libs/basics/collections/maps.ts';
import { countReasons, describeWait } from '../../../libs/decisions/placement/explain/node-fit.ts';
import { gateMessage, type PlacementPod } from '../../../libs/decisions/placement/pod.ts';
import type { ParkedGroup } from '../../../libs/decisions/placement/queue/scheduling-queue.ts';
import type { Scheduler } from '../../../libs/decisions/placement/scheduler.ts';
import { whyUnplaced } from '../../../libs/model/pods/pod-marks.ts';
import type { PodRecord } from '../../../libs/model/pods/pod-record.ts';
import type { PodCache } from '../../../libs/model/pods/pod-table.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { BindClient } from './bind-client.ts';
import type { StateSync } from './state-sync.ts';

/** Reports are delayed, because most waits end in a moment: a node's first offer or the rest of a gang arrives. */
const REPORT_DELAY_MS = 50;
/** Explaining a wait visits every node, so it gets only this long after each delay: a tenth of the time. */
const SLICE_MS = 5;
const MESSAGE_MAX_LENGTH = 1_000;
const REQUEST_BYTES = 256 * 1024;

/** Tells pod-source why pods are unschedulable, without slowing the scheduling loop. */
export interface WaitReporter {
  noteParked(group: ParkedGroup): void;
  noteRefusal(pod: PlacementPod): void;
}

interface WaitReporterOptions {
  readonly scheduler: Scheduler;
  readonly sync: StateSync;
  readonly pods: PodCache;
  readonly bindClient: BindClient;
  readonly refreshMs: number;
}

export function startWaitReporter(term: Term, options: WaitReporterOptions): WaitReporter {
  const { scheduler, sync, pods, bindClient, refreshMs } = options;
  const wakeup = createWakeup();
  const explanations = new WeakMap<ParkedGroup, { message: string; obstacle: string; changes: number; atMs: number }>();
  /** By pod key: each waiting pod's latest message, and the messages that are not sent yet. */
  const lastMessages = new Map<string, string>();
  const outbox = new Map<string, { key: string; uid: string; message: string }>();
  const due = new Set<ParkedGroup>();
  let sweptAtMs = performance.now();

  function setMessage({ key, uid }: Pick<PlacementPod, 'key' | 'uid'>, text: string | undefined): void {
    const record = pods.pods.get(key);
    if (text === undefined || record?.metadata.uid !== uid || record.node !== '') return;
    const message = text.slice(0, MESSAGE_MAX_LENGTH);
    if (message === (lastMessages.get(key) ?? whyUnplaced(record))) return;
    lastMessages.set(key, message);
    outbox.set(key, { key, uid, message });
    wakeup.notify();
  }

  function isCurrent(group: ParkedGroup): boolean {
    const known = explanations.get(group);
    if (known?.obstacle !== group.obstacle) return false;
    return known.changes === scheduler.changes || performance.now() - known.atMs < refreshMs;
  }

  function report(group: ParkedGroup): void {
    const [first] = group.waiters;
    if (first === undefined) return;
    if (!isCurrent(group)) {
      const { obstacle } = group;
      const counts = obstacle ? [] : countReasons(scheduler.state, first.pod);
      // Capacity has been freed, so the pod is about to be retried.
      if (!first.pod.spec.gang && counts.some(({ reason }) => reason === 'fits')) return;
      const message = describeWait(counts, obstacle);
      explanations.set(group, { message, obstacle, changes: scheduler.changes, atMs: performance.now() });
    }
    for (const { pod } of group.waiters) setMessage(pod, explanations.get(group)?.message);
  }

  async function flush(): Promise<void> {
    const pending = [...outbox.values()];
    outbox.clear();
    for (const chunk of chunksOf(pending, REQUEST_BYTES, (each) => Buffer.byteLength(Object.values(each).join()))) {
      const byMessage = new Map<string, { key: string; uid: string }[]>();
      for (const { key, uid, message } of chunk) getOrAdd(byMessage, message, () => []).push({ key, uid });
      await bindClient({ unplaced: Array.from(byMessage, ([message, references]) => ({ message, pods: references })) });
    }
  }

  const reportGates = (record: PodRecord): void =>
    setMessage({ key: record.key, uid: record.metadata.uid }, gateMessage(record.spec));
  for (const record of pods.pods.values()) reportGates(record);
  pods.onChange((key, next, previous) => {
    if (next?.node !== '' || next.metadata.uid !== previous?.metadata.uid || next.stored.hold !== '') {
      lastMessages.delete(key);
      outbox.delete(key);
    }
    if (next?.node === '') reportGates(next);
  }, term.signal);

  term.addRunnable('reporter', async (signal) => {
    const { groups } = scheduler.queue;
    while (!signal.aborted) {
      if (due.size === 0) await wakeup.wait(signal, groups.size === 0 ? undefined : refreshMs);
      await sleep(REPORT_DELAY_MS, signal);
      const startMs = performance.now();
      if (due.size === 0 && startMs - sweptAtMs >= refreshMs) {
        sweptAtMs = startMs;
        for (const group of groups.values()) if (!isCurrent(group)) due.add(group);
      }
      for (const group of due) {
        due.delete(group);
        report(group);
        if (performance.now() - startMs > SLICE_MS) break;
      }
      await flush();
    }
  });

  return {
    noteParked(group) {
      due.add(group);
      wakeup.notify();
    },
    noteRefusal: (pod) => setMessage(pod, sync.refusalOf(pod.uid)),
  };
}
