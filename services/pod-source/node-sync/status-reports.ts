import { type PodReport, type StatusReport, StatusReportSchema } from '../../../gen/berth/internal/v1/node_pb.ts';
import { createWakeup } from '../../../libs/basics/async/wakeup.ts';
import { fromBinary } from '../../../libs/basics/codec/codec.ts';
import { sameMessage } from '../../../libs/basics/codec/same.ts';
import { isOutOfDate, type MessageStamp } from '../../../libs/model/nodes/offer-cache.ts';
import { checkPod, putStatus, removePod } from '../../../libs/model/pods/pod-operations.ts';
import { isFinal, isTerminating, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { afterReport } from '../../../libs/model/pods/readiness-gates.ts';
import { keyOf } from '../../../libs/model/resources/metadata.ts';
import type { BusMessage } from '../../../libs/transport/bus/bus.ts';
import { nodeOfSubject, subjects } from '../../../libs/transport/bus/subjects.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { PodSourceContext } from '../context.ts';
import { NO_WRITE } from '../origins/store/pod-writer.ts';
import { syncMirrorPods } from './mirror-pods.ts';
import type { PodSnapshotSender } from './pod-snapshots.ts';
import { keepDialable, subnetFor } from './reported-addresses.ts';
import { eventsOf } from './status-events.ts';
import { storeVolumeReports } from './volume-reports.ts';

/** Reports past these are dropped unanswered, and their senders try again. An agent sends one at a time. */
const WAITING_MAX = 20_000;
const WAITING_PER_NODE_MAX = 16;
const REPORTS_PER_COMMIT = 500;
const ACKNOWLEDGED = new Uint8Array();

/** The writes for a node's report on its own pod. A final status is never overwritten. */
function writesFor(pod: PodRecord, { status, stopped }: PodReport): Transaction {
  if (stopped && isTerminating(pod)) return removePod(pod);
  if (status === undefined || isFinal(pod.status)) return [];
  const next = afterReport(pod, status);
  if (pod.status && sameMessage(pod.status, next)) return [];
  return [checkPod(pod), putStatus(pod, next)];
}

/** Stores what nodes report, many reports to a commit, and acknowledges each only once it is on disk. */
export function startStatusReports(context: PodSourceContext, podSnapshots: PodSnapshotSender): void {
  const { term, bus, pods, writer } = context;
  const wakeup = createWakeup();
  const waiting: BusMessage[] = [];
  const waitingBySubject = new Map<string, number>();
  /**
   * The latest report's stamp, by pod key, or by node name for static pods. The bus reorders, and an older report must
   * not undo a newer one.
   */
  const stamps = new Map<string, MessageStamp & { receivedAtMs: number }>();
  pods.onChange((key, next) => next ?? stamps.delete(key), term.signal);

  function isLatest(about: string, { boot, sequence }: StatusReport): boolean {
    if (isOutOfDate({ boot, sequence }, stamps.get(about))) return false;
    stamps.set(about, { boot, sequence, receivedAtMs: performance.now() });
    return true;
  }

  /**
   * Such a report is either a stray or from an agent whose clock was set back. It must not be acknowledged, because
   * that agent repeats it only while it is unanswered.
   */
  function seemsFromEarlierBoot(node: string, report: StatusReport): boolean {
    return [node, ...report.pods.map(keyOf)].some((about) => {
      const last = stamps.get(about);
      return last?.boot !== report.boot && isOutOfDate(report, last);
    });
  }

  async function store(messages: readonly BusMessage[]): Promise<void> {
    const latest = new Map<string, PodReport>();
    const handled: BusMessage[] = [];
    const volumeReports: { node: string; report: StatusReport }[] = [];
    for (const message of messages) {
      const node = nodeOfSubject(message.subject);
      try {
        const report = fromBinary(StatusReportSchema, message.data);
        if (seemsFromEarlierBoot(node, report)) continue;
        const subnet = await subnetFor(node, report, context);
        if (subnet === undefined) continue;
        if (report.staticPods && isLatest(node, report)) await syncMirrorPods(node, report.staticPods.pods, context);
        for (const about of report.pods) {
          if (about.status) keepDialable(about.status, subnet);
          const key = keyOf(about);
          const pod = pods.pods.get(key);
          // The node runs a pod that is not bound to it. A snapshot without the pod makes the node stop it.
          if (pod?.metadata.uid !== about.uid || pod.node !== node) podSnapshots.resend(node);
          else if (isLatest(key, report)) latest.set(key, about);
        }
        if (report.volumes.length + report.volumeSnapshots.length > 0) volumeReports.push({ node, report });
        handled.push(message);
      } catch (err) {
        term.log.warn({ err, node }, 'status report not taken');
      }
    }
    await storeVolumeReports(volumeReports, context);
    await writer.updatePods(latest.keys(), (pod, key) => {
      const about = latest.get(key);
      if (pod === undefined || pod.metadata.uid !== about?.uid) return NO_WRITE;
      const writes = writesFor(pod, about);
      const events = writes.length > 0 && about.status && !about.stopped ? eventsOf(pod, about.status) : [];
      return { writes, events };
    });
    for (const message of handled) message.respond(ACKNOWLEDGED);
  }

  function enqueue(message: BusMessage): void {
    const count = waitingBySubject.get(message.subject) ?? 0;
    if (waiting.length >= WAITING_MAX || count >= WAITING_PER_NODE_MAX) return;
    waitingBySubject.set(message.subject, count + 1);
    waiting.push(message);
    wakeup.notify();
  }

  function dequeue(): BusMessage[] {
    const messages = waiting.splice(0, REPORTS_PER_COMMIT);
    for (const { subject } of messages) {
      const left = (waitingBySubject.get(subject) ?? 0) - 1;
      if (left > 0) waitingBySubject.set(subject, left);
      else waitingBySubject.delete(subject);
    }
    return messages;
  }

  term.addRunnable('status-reports', async (signal) => {
    const unsubscribe = bus.subscribe(subjects.everyNode('status'), enqueue);
    signal.addEventListener('abort', unsubscribe);
    while (!signal.aborted) {
      if (waiting.length === 0) await wakeup.wait(signal);
      else await store(dequeue());
    }
  });
}
