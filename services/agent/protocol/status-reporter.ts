import {
  type DataReport,
  type PodReport,
  PodReportSchema,
  StatusReportSchema,
} from '../../../gen/berth/internal/v1/node_pb.ts';
import type { Pod } from '../../../gen/berth/v1/pod_pb.ts';
import { chunksOf } from '../../../libs/basics/async/chunks.ts';
import { backoffMs, sleep } from '../../../libs/basics/async/wait.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { hasCode } from '../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';
import type { NodeSender } from './offers.ts';

/** Half of what the bus takes, which leaves the rest for static pods. */
const BATCH_MAX_BYTES = 256 * 1024;
const DATA_REPORTS_PER_BATCH = 100;
const PAUSE = { firstMs: 50, maxMs: 2_000 };

type DataList = 'volumes' | 'volumeSnapshots';

export interface StatusReporter {
  /** Replaces any report on the same pod that is not yet acknowledged. */
  report(report: PodReport): void;
  reportStaticPods(pods: readonly Pod[]): void;
  /** Replaces any report on the same volume or snapshot that is not yet acknowledged. */
  reportData(list: DataList, report: DataReport): void;
  /** Resolves once everything reported so far is acknowledged, or the reporter has been stopped. */
  flushed(): Promise<void>;
}

function firstBatch(reports: Iterable<PodReport>, count: number): PodReport[] {
  // Measuring costs a second encoding, which the usual handful of reports can do without.
  if (count <= 8) return [...reports];
  const [batch = []] = chunksOf(reports, BATCH_MAX_BYTES, (report) => toBinary(PodReportSchema, report).length);
  return batch;
}

/**
 * Sends reports until they are acknowledged, one request at a time. A retry is a new request with a higher sequence
 * number and the latest reports, so a late copy of an earlier one cannot undo it. When idle, it holds no timer.
 */
export function createStatusReporter(
  { bus, node, boot }: NodeSender,
  { log, signal, heartbeatMs = 5_000 }: { log: Logger; signal: AbortSignal; heartbeatMs?: number },
): StatusReporter {
  // A report is never retried more slowly than the node's heartbeat.
  const answerWait = { firstMs: Math.max(100, heartbeatMs / 5), maxMs: Math.max(400, heartbeatMs * 0.8) };
  const pending = new Map<string, PodReport>();
  const pendingData = new Map<string, { list: DataList; report: DataReport }>();
  let staticPods: Pod[] | undefined;
  let sequence = 0;
  let sending: Promise<void> | undefined;

  async function sendBatch(timeoutMs: number): Promise<void> {
    const pods = firstBatch(pending.values(), pending.size);
    const sent = staticPods;
    const stored = [...pendingData.values()].slice(0, DATA_REPORTS_PER_BATCH);
    const listed = (name: DataList): DataReport[] =>
      stored.flatMap(({ list, report }) => (list === name ? report : []));
    const data = toBinary(StatusReportSchema, {
      boot,
      sequence: ++sequence,
      pods,
      volumes: listed('volumes'),
      volumeSnapshots: listed('volumeSnapshots'),
      staticPods: sent && { pods: sent },
    });
    await bus.request(subjects.node(node, 'status'), data, { timeoutMs });
    for (const report of pods) if (pending.get(report.uid) === report) pending.delete(report.uid);
    for (const each of stored) if (pendingData.get(each.report.uid) === each) pendingData.delete(each.report.uid);
    if (staticPods === sent) staticPods = undefined;
  }

  async function sendAll(): Promise<void> {
    // Reports made in the same tick share a request.
    await Promise.resolve();
    for (let failures = 0; !signal.aborted && (pending.size + pendingData.size > 0 || staticPods); ) {
      try {
        await sendBatch(backoffMs(failures + 1, answerWait));
        failures = 0;
      } catch (error) {
        failures++;
        if (hasCode(error, 'DeadlineExceeded')) continue;
        if (!hasCode(error, 'Unavailable')) log.warn({ err: error, node }, 'status not sent');
        await sleep(backoffMs(failures, PAUSE), signal);
      }
    }
    sending = undefined;
  }

  return {
    report(report) {
      pending.set(report.uid, report);
      sending ??= sendAll();
    },
    reportStaticPods(pods) {
      staticPods = [...pods];
      sending ??= sendAll();
    },
    reportData(list, report) {
      pendingData.set(report.uid, { list, report });
      sending ??= sendAll();
    },
    flushed: async () => sending,
  };
}
